package fhe

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

// makeScalingExecutable computes (2x + 1) - 0.5 + (2x + 1) in CKKS, through the opcodes that switch no key.
func makeScalingExecutable() *Executable {
	p := makeParameters(CKKS, 1<<11, 0)
	const scale = 1 << 30
	high := scale * 0x1p66 / float64(p.Primes[2])
	value := func(level int, scale float64) Type { return Type{level, scale, 1, false} }
	values := []Type{
		value(2, scale), value(2, scale*0x1p66), value(1, high), value(1, high), value(1, high), value(1, high),
		value(1, high), value(0, high),
	}
	return &Executable{
		Spec:    Spec{Parameters: p, Inputs: []Type{values[0]}, Outputs: []Type{values[6]}},
		Values:  values,
		Outputs: []int{6},
		Tables:  []Table{{Type: Type{Level: 1, Scale: high}, Rows: 1}, {Type: Type{Level: 1, Scale: high}, Rows: 1, CachedRows: 1}},
		Instructions: []Instruction{
			{Opcode: "mul_integer", Results: []int{1}, Operands: []int{0}, Amount: "147573952589676412928"}, // 2^67
			{Opcode: "rescale", Results: []int{2}, Operands: []int{1}},
			{Opcode: "add_plain", Results: []int{3}, Operands: []int{2}},
			{Opcode: "copy", Results: []int{4}, Operands: []int{3}},
			{Opcode: "sub_plain", Results: []int{5}, Operands: []int{4}, Table: 1},
			{Opcode: "add", Results: []int{6}, Operands: []int{5, 3}},
			{Opcode: "drop_level", Results: []int{7}, Operands: []int{3}},
		},
	}
}

func makeScalingServer(x *Executable) *Server {
	server := succeed(NewServer(x, 1))
	must(server.SetTable(0, []Row{makeRow(x.Spec.Parameters, 1)}))
	must(server.SetTable(1, []Row{makeRow(x.Spec.Parameters, 0.5, 0.5)}))
	return server
}

func expectFormatError(t *testing.T, err error, text string) {
	t.Helper()
	if formatError := (*FormatError)(nil); !errors.As(err, &formatError) || !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v, not a FormatError with %q", err, text)
	}
}

func TestStepsShowEachValueWhileItIsLive(t *testing.T) {
	x := makeScalingExecutable()
	client, server := makeClient(&x.Spec), makeScalingServer(x)
	inputs := encryptInput(client, 1, -2)
	whole := evaluateOne(server, 0, inputs)
	must(server.Begin(0, inputs, nil))
	must(server.Start())
	for value, wanted := range [][]float64{{1, -2}, {2, -4}, {2, -4}, {3, -3}, {3, -3}, {2.5, -3.5}, {5.5, -6.5}} {
		expectSlots(t, x.Spec.Parameters, decryptOne(client, x.Values[value], succeed(server.AppendValue(nil, value))), wanted...)
		if _, err := server.AppendValue(nil, value+1); err == nil {
			t.Errorf("value %d is read before it is computed", value+1)
		}
		must(server.Step())
	}
	if !bytes.Equal(succeed(server.AppendValue(nil, 6)), whole) {
		t.Error("steps give another result than a run")
	}
	if size := len(succeed(server.AppendValue(nil, 7))); 2*size != len(whole) {
		t.Errorf("one prime takes %d bytes, and two take %d", size, len(whole))
	}
	if _, err := server.AppendValue(nil, 3); err == nil {
		t.Error("a value is read after its last reader")
	}
	if server.Step() == nil {
		t.Error("a step goes past the end")
	}
}

func TestDividingUndoesMultiplying(t *testing.T) {
	fresh := Type{Level: 2, Scale: 1, Degree: 1}
	x := &Executable{
		Spec:    Spec{Parameters: makeParameters(BGV, 1<<11, 0), Inputs: []Type{fresh}},
		Values:  []Type{fresh, fresh, fresh, fresh},
		Outputs: []int{2},
		Instructions: []Instruction{
			{Opcode: "downscale", Results: []int{1}, Operands: []int{0}, Amount: "1024"},
			{Opcode: "upscale", Results: []int{2}, Operands: []int{1}, Amount: "1024"},
			{Opcode: "mul_integer", Results: []int{3}, Operands: []int{0}},
		},
	}
	client, server := makeClient(&x.Spec), succeed(NewServer(x, 1))
	inputs := encryptInput(client, 3, 4)
	if !bytes.Equal(evaluateOne(server, 0, inputs), inputs[0]) {
		t.Error("the ciphertext has changed")
	}
	expectSlots(t, x.Spec.Parameters, decryptOne(client, fresh, succeed(server.AppendValue(nil, 3))), 0)
}

func TestEvaluationsGiveEveryResidueBack(t *testing.T) {
	for _, x := range []*Executable{makeSwitchingExecutable(CKKS, 2, 0), makeSwitchingExecutable(BFV, 0, 15)} {
		client, server := makeClient(&x.Spec), succeed(NewServer(x, 3))
		addKeys(server, 0, makeKeys(client))
		evaluateOne(server, 0, encryptInput(client, 1), makeLateRows(x))
		expectNoLoans(t, server)
	}
}

func expectNoLoans(t *testing.T, server *Server) {
	t.Helper()
	server.abandon()
	distinct := map[*uint64]bool{}
	for _, residue := range server.arena.spare {
		distinct[&residue[0]] = true
	}
	if a := server.arena; len(a.spare) != a.total || len(distinct) != a.total {
		t.Errorf("of %d residues, %d are back, and %d of those differ", a.total, len(a.spare), len(distinct))
	}
}

func TestDotsOfTheSameOperandsRunTogether(t *testing.T) {
	fresh := Type{Level: 2, Scale: 1, Degree: 1}
	x := &Executable{
		Spec:    Spec{Parameters: makeParameters(BGV, 1<<11, 0), Inputs: []Type{fresh}},
		Values:  slices.Repeat([]Type{fresh}, 9),
		Outputs: []int{8},
		Tables:  []Table{{Type: Type{Level: 2, Scale: 1}, Factor: true, Rows: 2, CachedRows: 2}},
	}
	for value := 1; value < 5; value++ {
		x.Instructions = append(x.Instructions, Instruction{Opcode: "add", Results: []int{value}, Operands: []int{0, value - 1}})
	}
	for number, operands := range [][]int{{0, 1, 2, 3}, {4, 3, 2, 1}, {6, 0, 1, 2}, {7, 5, 0, 0}} {
		dot := Instruction{Opcode: "dot", Results: []int{5 + number}, Operands: operands, Rows: []int{0, 0, 1, 1}}
		x.Instructions = append(x.Instructions, dot)
	}
	client, server := makeClient(&x.Spec), succeed(NewServer(x, 2))
	if len(server.steps[4].Results) != 2 || len(server.steps[6].Results) != 1 {
		t.Error("the second dot does not join the first, or the third does not wait for its operand")
	}
	must(server.SetTable(0, []Row{{1, 2}, {3, 0}}))
	// In even slots the dots are 24, 24, 40 and 70 times the input. In odd ones they are 6, 18, 38 and 88 times.
	expectSlots(t, x.Spec.Parameters, decryptOne(client, fresh, evaluateOne(server, 0, encryptInput(client, 1))), 70, 88)
	expectNoLoans(t, server)
}

func TestARunGivesALapForEachInstruction(t *testing.T) {
	x := makeScalingExecutable()
	server, laps := makeScalingServer(x), 0
	must(server.Begin(0, encryptInput(makeClient(&x.Spec), 1), nil))
	must(server.Run(func(time.Duration) { laps++ }))
	if laps != len(x.Instructions) {
		t.Errorf("there are %d laps", laps)
	}
}

func TestLoadingRefusesAMalformedExecutable(t *testing.T) {
	for text, spoil := range map[string]func(x *Executable){
		"no scheme":              func(x *Executable) { x.Spec.Parameters.Scheme = "tfhe" },
		"ring degree 512":        func(x *Executable) { x.Spec.Parameters.RingDegree = 512 },
		"cannot have 7 slots":    func(x *Executable) { x.Spec.Parameters.Slots = 7 },
		"Lattigo rejects":        func(x *Executable) { x.Spec.Parameters.Primes[1] += 2 },
		"bootstrapping does not": func(x *Executable) { x.Spec.Parameters.Bootstrapping = new(Bootstrapping) },
		"key 1 does not fit":     func(x *Executable) { x.Spec.Keys[1].Level = 3 },
		"type of level 3":        func(x *Executable) { x.Values[4].Level = 3 },
		"more than 61 bits":      func(x *Executable) { x.Spec.Parameters.SpecialPrimes[0] = 1<<61 + 1 },
		"operands of degree 1":   func(x *Executable) { x.Instructions[4].Opcode = "rescale" },
		"no such opcode":         func(x *Executable) { x.Instructions[5].Opcode = "sort" },
		"needs 2 operands":       func(x *Executable) { x.Instructions[6].Operands = []int{6} },
		"no value 9":             func(x *Executable) { x.Instructions[6].Results[0] = 9 },
		"value 8 is read before": func(x *Executable) { x.Instructions[6].Operands[0] = 8 },
		"0 is computed twice":    func(x *Executable) { x.Instructions[6].Results[0] = 0 },
		"no table -1":            func(x *Executable) { x.Instructions[1].Table = -1 },
		"rows of table 0":        func(x *Executable) { x.Instructions[1].Rows[1] = 6 },
		"another operation":      func(x *Executable) { x.Tables[0].Factor = false },
		"key 2 does not serve":   func(x *Executable) { x.Instructions[0].Keys[1] = 2 },
		"key 0 does not serve":   func(x *Executable) { x.Spec.Keys[0].Level = 1 },
		"takes no key":           func(x *Executable) { x.Instructions[2].Keys[0] = 0 },
		"not an integer":         func(x *Executable) { x.Instructions[5].Amount = "1.5" },
		"no inverse":             func(x *Executable) { x.Instructions[5].Opcode, x.Instructions[5].Amount = "downscale", "" },
		"no bootstrapping":       func(x *Executable) { x.Instructions[5].Opcode = "bootstrap" },
	} {
		x := makeSwitchingExecutable(CKKS, 1, 0)
		x.Spec.Parameters.RingDegree, x.Spec.Parameters.Slots = 1<<10, 1<<9
		spoil(x)
		_, err := NewServer(x, 1)
		expectFormatError(t, err, text)
	}
}

func TestEachClientHasItsOwnWholeSetOfKeys(t *testing.T) {
	x := makeSwitchingExecutable(BGV, 1, 0)
	server, first, second := succeed(NewServer(x, 1)), makeClient(&x.Spec), makeClient(&x.Spec)
	expectResult := func(number int64, client *Client) {
		t.Helper()
		result := evaluateOne(server, number, encryptInput(client, 1, 2, 3, 4), makeLateRows(x))
		expectSlots(t, x.Spec.Parameters, decryptOne(client, x.Spec.Outputs[0], result), 65, 74, 73, 86)
	}
	expectRefusal := func(number int64) {
		t.Helper()
		if server.Begin(number, encryptInput(first, 1), [][]Row{makeLateRows(x)}) == nil {
			t.Errorf("client %d evaluates without a whole set of keys", number)
		}
	}
	keys := makeKeys(second)
	addKeys(server, 1, makeKeys(first))
	addKeys(server, 2, keys)
	expectFormatError(t, server.AddKey(1, 0, keys[0][1:]), "an evaluation key has")
	expectFormatError(t, server.AddKey(1, 1, keys[1]), "out of order")
	expectResult(1, first)
	expectResult(2, second)
	addKeys(server, 1, keys[:2])
	expectRefusal(1)
	must(server.AddKey(1, 2, keys[2]))
	expectResult(1, second)
	server.DropKeys(2)
	expectRefusal(2)
}
