package fhe

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tuneinsight/lattigo/v6/ring"

	"slotwise/engine/kernels"
)

func generatePrimes(bits uint64, count int) []uint64 {
	generator := ring.NewNTTFriendlyPrimesGenerator(bits, 1<<15)
	return succeed(generator.NextDownstreamPrimes(count))
}

func makeParameters(scheme string, ringDegree, special int) Parameters {
	primes := generatePrimes(45, 3+special)
	p := Parameters{Scheme: scheme, RingDegree: ringDegree, Slots: ringDegree / 2, Primes: primes[:3], SpecialPrimes: primes[3:]}
	if scheme != CKKS {
		p.PlainModulus = 65537
	}
	return p
}

func makeRow(p Parameters, values ...float64) (row Row) {
	for _, value := range values {
		if row = append(row, uint64(value)); p.Scheme == CKKS {
			row[len(row)-1] = math.Float64bits(value)
		}
	}
	return row
}

func expectSlots(t *testing.T, p Parameters, slots Row, wanted ...float64) {
	t.Helper()
	for i, word := range slots {
		got := float64(word)
		if p.Scheme == CKKS {
			got = math.Float64frombits(word)
		} else if word > p.PlainModulus/2 {
			got -= float64(p.PlainModulus)
		}
		if !(math.Abs(got-wanted[i%len(wanted)]) < 1e-3) {
			t.Fatalf("slot %d is %v, not %v", i, got, wanted[i%len(wanted)])
		}
	}
}

func makeClient(spec *Spec) *Client {
	c := succeed(NewClient(spec))
	c.GenerateSecret()
	return c
}

func makeKeys(c *Client) (keys [][]byte) {
	for number := range c.countKeys() {
		keys = append(keys, succeed(c.AppendEvaluationKey(nil, number)))
	}
	return keys
}

func addKeys(s *Server, client int64, keys [][]byte) {
	for number, data := range keys {
		must(s.AddKey(client, number, data))
	}
}

// encryptInput packs input 0, as the only input.
func encryptInput(c *Client, values ...float64) [][]byte {
	ciphertexts := succeed(c.Encrypt([]int{0}, []Row{makeRow(c.spec.Parameters, values...)}))
	return [][]byte{c.AppendCiphertext(nil, ciphertexts[0])}
}

func decryptOne(c *Client, t Type, data []byte) Row {
	return succeed(c.Decrypt([]Type{t}, succeed(c.Unpack([]Type{t}, [][]byte{data}))))[0]
}

// evaluateOne returns the first output.
func evaluateOne(s *Server, client int64, inputs [][]byte, late ...[]Row) []byte {
	must(s.Begin(client, inputs, late))
	must(s.Run(nil))
	return succeed(s.AppendValue(nil, s.Outputs()[0]))
}

// makeSwitchingExecutable computes x * x + sum(rotate(w * (x + rotate(x, 1)), s) for s in (0, 2)), where w is late.
func makeSwitchingExecutable(scheme string, special, digitBits int) *Executable {
	scale := 1.0
	if scheme == CKKS {
		scale = 1 << 50
	}
	value := func(scale float64, degree int, extended bool) Type { return Type{2, scale, degree, extended} }
	square := scale * scale
	values := []Type{
		value(scale, 1, false), value(scale, 1, true), value(scale, 1, true), value(square, 1, true), value(square, 1, false),
		value(square, 2, false), value(square, 1, false), value(square, 1, false), value(square, 1, false),
	}
	return &Executable{
		Spec: Spec{
			Parameters: makeParameters(scheme, 1<<13, special),
			Keys:       []Key{{0, digitBits, 2, 1, 0}, {1, digitBits, 2, 5, 0}, {2, digitBits, 2, 25, 0}},
			Inputs:     []Type{values[0]},
			Outputs:    []Type{values[8]},
		},
		Values:  values,
		Outputs: []int{8},
		Tables:  []Table{{Type: Type{Level: 2, Scale: scale, Extended: true}, Factor: true, Late: true, Rows: 6, CachedRows: 4}},
		Instructions: []Instruction{
			{Opcode: "rotate", Results: []int{1, 2}, Operands: []int{0}, Shifts: []int{0, 1}, Keys: []int{-1, 1}, DigitBits: digitBits},
			{Opcode: "dot", Results: []int{3}, Operands: []int{1, 2}, Rows: []int{0, 5}},
			{Opcode: "rotate_sum", Results: []int{4}, Operands: []int{3, 3}, Shifts: []int{0, 2}, Keys: []int{-1, 2}, DigitBits: digitBits},
			{Opcode: "square", Results: []int{5}, Operands: []int{0, 0}},
			{Opcode: "relinearize", Results: []int{6}, Operands: []int{5}, Keys: []int{0}, DigitBits: digitBits},
			{Opcode: "mul_integer", Results: []int{7}, Operands: []int{4}, Amount: "-1"},
			{Opcode: "sub", Results: []int{8}, Operands: []int{6, 7}},
		},
	}
}

func makeLateRows(x *Executable) []Row {
	return slices.Repeat([]Row{makeRow(x.Spec.Parameters, 5, 6, 7, 8)}, 6)
}

// forEachPathAndThreadCount calls a function under each path of the kernels, with several numbers of threads.
func forEachPathAndThreadCount(t *testing.T, do func(threads int)) {
	for _, path := range kernels.ListPaths() {
		t.Setenv(kernels.PathVariable, path.Name)
		for _, threads := range []int{1, 2, 5} {
			do(threads)
		}
	}
}

func TestEveryPathAndThreadCountGivesTheSameRightCiphertext(t *testing.T) {
	for name, x := range map[string]*Executable{
		"CKKS, one special prime":  makeSwitchingExecutable(CKKS, 1, 0),
		"CKKS, two special primes": makeSwitchingExecutable(CKKS, 2, 0),
		"BGV, digits of 15 bits":   makeSwitchingExecutable(BGV, 0, 15),
		"BFV, one special prime":   makeSwitchingExecutable(BFV, 1, 0),
	} {
		t.Run(name, func(t *testing.T) {
			client := makeClient(&x.Spec)
			keys, inputs := makeKeys(client), encryptInput(client, 1, 2, 3, 4)
			var results [][]byte
			forEachPathAndThreadCount(t, func(threads int) {
				server := succeed(NewServer(x, threads))
				addKeys(server, 0, keys)
				// The second run finds the arena as the first has left it.
				for range 2 {
					results = append(results, evaluateOne(server, 0, inputs, makeLateRows(x)))
				}
			})
			for _, result := range results {
				if !bytes.Equal(result, results[0]) {
					t.Error("two runs differ")
				}
			}
			expectSlots(t, x.Spec.Parameters, decryptOne(client, x.Spec.Outputs[0], results[0]), 65, 74, 73, 86)
		})
	}
}

func TestAFoldIsTheSumOfItsRotations(t *testing.T) {
	for _, special := range []int{0, 1, 2} {
		x := makeSwitchingExecutable(CKKS, special, 15)
		fresh, extended := x.Values[0], x.Values[1]
		x.Values, x.Outputs, x.Tables = []Type{fresh, extended, fresh, fresh}, []int{3}, nil
		x.Instructions = []Instruction{
			{Opcode: "rotate_sum", Results: []int{1}, Operands: []int{0, 0, 0}, Shifts: []int{1, 0, 2}, Keys: []int{1, -1, 2}, DigitBits: 15},
			{Opcode: "rotate_sum", Results: []int{2}, Operands: []int{1, 1, 1}, Shifts: []int{0, 1, 2}, Keys: []int{-1, 1, 2}, DigitBits: 15},
			{Opcode: "rotate", Results: []int{3}, Operands: []int{2}, Shifts: []int{1}, Keys: []int{1}, DigitBits: 15},
		}
		client := makeClient(&x.Spec)
		keys, inputs, results := makeKeys(client), encryptInput(client, 1, 0, 0, 0), map[string]bool{}
		forEachPathAndThreadCount(t, func(threads int) {
			server := succeed(NewServer(x, threads))
			// Plain keys, permuted ones and one of each must all give the same words.
			server.permutingGains = map[int]map[int]int{2: {1: 1, 2: 1}, 5: {2: 1}}[threads]
			addKeys(server, 0, keys)
			result := evaluateOne(server, 0, inputs)
			results[string(result)] = true
			expectSlots(t, x.Spec.Parameters, decryptOne(client, fresh, result), 2, 3, 2, 2)
		})
		if len(results) != 1 {
			t.Errorf("with %d special primes, there are %d different results", special, len(results))
		}
	}
}

func TestAKeyOfAFoldStaysPlainIfItsOtherRotationsWouldLoseMore(t *testing.T) {
	x := makeSwitchingExecutable(CKKS, 1, 15)
	x.Values, x.Outputs, x.Tables = slices.Repeat(x.Values[:1], 3), []int{2}, nil
	x.Instructions = []Instruction{
		{Opcode: "rotate_sum", Results: []int{1}, Operands: []int{0, 0}, Shifts: []int{1, 2}, Keys: []int{1, 2}, DigitBits: 15},
		{Opcode: "rotate", Results: []int{2}, Operands: []int{1}, Shifts: []int{1}, Keys: []int{1}, DigitBits: 15},
	}
	server := succeed(NewServer(x, 1))
	addKeys(server, 0, makeKeys(makeClient(&x.Spec)))
	if keys := server.clients[0].keys; keys[1].isPermuted || !keys[2].isPermuted {
		t.Errorf("only key 2 is to be permuted, and the gains are %v", server.permutingGains)
	}
}

func TestARotationMayRoundItsLowDigitAway(t *testing.T) {
	p := Parameters{Scheme: CKKS, RingDegree: 1 << 11, Slots: 1 << 11, Primes: generatePrimes(53, 1), Rounds: true}
	fresh := Type{Scale: 1 << 45, Degree: 1}
	x := &Executable{
		Spec:         Spec{Parameters: p, Keys: []Key{{1, 14, 0, 5, 1}}, Inputs: []Type{fresh}},
		Values:       []Type{fresh, fresh},
		Outputs:      []int{1},
		Instructions: []Instruction{{Opcode: "rotate", Results: []int{1}, Operands: []int{0}, Shifts: []int{1}, Keys: []int{0}, DigitBits: 14}},
	}
	client, server := makeClient(&x.Spec), succeed(NewServer(x, 1))
	keys := makeKeys(client)
	if size := seedSize + 3*p.RingDegree*53/8; len(keys[0]) != size {
		t.Errorf("the key has %d bytes, not the %d of three rows", len(keys[0]), size)
	}
	addKeys(server, 0, keys)
	expectSlots(t, p, decryptOne(client, fresh, evaluateOne(server, 0, encryptInput(client, 1, 2, 3, 4))), 2, 3, 4, 1)
}
