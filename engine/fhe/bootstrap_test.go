package fhe

import (
	"encoding/json"
	"math"
	"slices"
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
		Twice: twice, Narrowing: 64, EphemeralWeight: 32, Multiples: 13, SineDegree: 31, DoubleAngles: 3, FewKeys: true,
	}
	input, raised, output := Type{2, in, 1, false}, Type{3, out, 1, false}, Type{3, out * weights, 1, false}
	return &Executable{
		Spec:    Spec{Parameters: p, Inputs: []Type{input}, Outputs: []Type{output}},
		Values:  []Type{input, raised, output, output},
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
		twice, fewKeys     bool
	}{{16, 1, false, true}, {64, 1, false, false}, {512, 1 << 10, false, true}, {512, 1 << 8, true, true}, {512, 1, false, false}} {
		x := makeBootstrappingExecutable(c.period, c.multiplier, c.twice)
		x.Spec.Parameters.Bootstrapping.FewKeys = c.fewKeys
		server := succeed(NewServer(x, 2))
		must(server.SetTable(0, []Row{makeRow(x.Spec.Parameters, 3)}))
		must(server.SetTable(1, []Row{makeRow(x.Spec.Parameters, 0.5)}))
		// These keys are replaced.
		addKeys(server, 0, makeKeys(makeClient(&x.Spec)))
		client := makeClient(&x.Spec)
		addKeys(server, 0, makeKeys(client))
		if server.BootstrappingKeySizes()[toEphemeralKey] != seedSize+(48+60)*server.n/8 {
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
		expectNoLoans(t, server)
	}
}

func TestABootstrapIsTheSameOnEveryPathAndThreadCount(t *testing.T) {
	x := makeBootstrappingExecutable(128, 1, false)
	x.Instructions, x.Outputs, x.Tables = x.Instructions[:1], []int{1}, nil
	x.Spec.Parameters.RingDegree, x.Spec.Parameters.Slots = 1<<11, 1<<10
	client := makeClient(&x.Spec)
	keys, inputs, results := makeKeys(client), encryptInput(client, 1, -1), map[string]bool{}
	forEachPathAndThreadCount(t, func(threads int) {
		server := succeed(NewServer(x, threads))
		addKeys(server, 0, keys)
		results[string(evaluateOne(server, 0, inputs))] = true
	})
	if len(results) != 1 {
		t.Errorf("there are %d different results", len(results))
	}
}

// Programs of format 1 send the keys that Lattigo's evaluator takes, in the order of their Galois elements.
func TestLattigosKeysServeEveryPeriod(t *testing.T) {
	for stages := 4; stages <= 15; stages++ {
		p := makeFullSizeParameters(1<<stages, 1)
		few := succeed(newContext(&Spec{Parameters: p})).bootstrapping
		p.Bootstrapping.FewKeys = false
		all, settings := succeed(newContext(&Spec{Parameters: p})).bootstrapping, makeLattigoSettings(&p)
		var sent []uint64
		for _, k := range all.keys[relinearizationKey+1:] {
			sent = append(sent, k.GaloisElement)
		}
		if !slices.Equal(sent, settings.GaloisElements(settings.BootstrappingParameters)) || len(few.keys) > len(all.keys) {
			t.Errorf("with a period of 2^%d, the keys are not Lattigo's", stages)
		}
		if stages == 15 && (len(few.keys) != 35 || len(all.keys) != 51) {
			t.Errorf("all the slots take %d keys, and %d in Lattigo", len(few.keys), len(all.keys))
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
