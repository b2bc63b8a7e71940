package fhe

import (
	"encoding/json"
	"math"
	"strconv"
	"testing"
)

// makeBootstrappingExecutable computes 3 * x - 0.5, with the product after a bootstrap. Its ring is far too small to be
// secure.
func makeBootstrappingExecutable(period, multiplier int, twice bool) *Executable {
	const in, out, weights = 1 << 38, 1 << 36, 1 << 30
	p := Parameters{Scheme: CKKS, RingDegree: 1 << 10, Slots: 1 << 9, Primes: append(generatePrimes(48, 1), generatePrimes(40, 4)...)}
	p.Bootstrapping = &Bootstrapping{
		Period: period, Lower: 2, Gain: 1.0 / 64, Upper: generatePrimes(55, 8+2), SpecialPrimes: generatePrimes(60, 4),
		Twice: twice, Narrowing: 64, EphemeralWeight: 32, Multiples: 13, SineDegree: 31, DoubleAngles: 3,
	}
	input, raised, output := Type{2, in, 1, false}, Type{3, out, 1, false}, Type{3, out * weights, 1, false}
	return &Executable{
		Spec:    Spec{Parameters: p, Inputs: []Type{input}, Outputs: []Type{output}},
		Values:  []Value{{input, 0}, {raised, 0}, {output, 0}, {output, 0}},
		Outputs: []int{3},
		Tables: []Table{
			{Type: Type{Level: 3, Scale: weights}, Factor: true, Rows: 1},
			{Type: Type{Level: 3, Scale: out * weights}, Rows: 1},
		},
		Instructions: []Instruction{
			{Opcode: "bootstrap", Results: []int{1}, Operands: []int{0}, Amount: json.Number(strconv.Itoa(multiplier))},
			{Opcode: "dot", Results: []int{2}, Operands: []int{1}, Rows: []int{0}},
			{Opcode: "sub_plain", Results: []int{3}, Operands: []int{2}, Table: 1},
		},
	}
}

func TestABootstrapGivesTheSineOfEachValueOverItsSpan(t *testing.T) {
	for _, c := range []struct {
		period, multiplier int
		twice              bool
	}{{16, 1, false}, {512, 1 << 10, false}, {512, 1 << 8, true}} {
		x := makeBootstrappingExecutable(c.period, c.multiplier, c.twice)
		server := succeed(NewServer(x, 2))
		must(server.SetTable(0, []Row{makeRow(x.Spec.Parameters, 3)}))
		must(server.SetTable(1, []Row{makeRow(x.Spec.Parameters, 0.5)}))
		// These keys are replaced, after Lattigo's evaluator has been made for them.
		addKeys(server, 0, makeKeys(makeClient(&x.Spec)))
		client := makeClient(&x.Spec)
		addKeys(server, 0, makeKeys(client))
		if k := server.clients[0].bootstrapper.received.EvkDenseToSparse; k.LevelQ() > 0 || k.LevelP() > 0 {
			t.Error("the key under the ephemeral secret has more than two primes")
		}
		values := make([]float64, c.period)
		for i := range values {
			values[i] = math.Cos(float64(i))
		}
		angle := 2 * math.Pi * float64(c.multiplier) / (1 << 16)
		for i, word := range decryptOne(client, x.Spec.Outputs[0], evaluateOne(server, 0, encryptInput(client, values...))) {
			got, wanted := math.Float64frombits(word), 3*math.Sin(angle*values[i%c.period])/angle-0.5
			if c.twice { // the second pass takes the bend away
				wanted = 3*values[i] - 0.5
			}
			if !(math.Abs(got-wanted) < 2e-5) {
				t.Fatalf("%+v: slot %d is %v, not %v", c, i, got, wanted)
			}
		}
	}
}

func TestBootstrappingKeysHaveTheSizesThatAreAnnounced(t *testing.T) {
	client := makeClient(&makeBootstrappingExecutable(16, 1, false).Spec)
	keys, sizes := makeKeys(client), client.BootstrappingKeySizes()
	if len(keys) != len(sizes) {
		t.Fatalf("there are %d keys, not %d", len(keys), len(sizes))
	}
	for number, data := range keys {
		if len(data) != sizes[number] {
			t.Errorf("key %d has %d bytes, not %d", number, len(data), sizes[number])
		}
	}
}

func TestTheEphemeralSecretServesOnlyTwoKeys(t *testing.T) {
	client := makeClient(&makeBootstrappingExecutable(16, 1, false).Spec)
	succeed(client.AppendEvaluationKey(nil, 0))
	succeed(client.AppendEvaluationKey(nil, 1))
	if _, err := client.AppendEvaluationKey(nil, 1); err == nil || client.ephemeral != nil {
		t.Error("the ephemeral secret outlives its keys")
	}
}
