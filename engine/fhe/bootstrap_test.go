package fhe

import (
	"math"
	"testing"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// bootstrappingProgram computes 3 * x - 0.5, with the product after a bootstrap. Its ring is far too small to be secure.
func bootstrappingProgram(t *testing.T, period int, multiplier int64) *Program {
	primes := func(bits uint64, count int) []uint64 {
		generator := ring.NewNTTFriendlyPrimesGenerator(bits, 1<<11)
		found, err := generator.NextDownstreamPrimes(count)
		if err != nil {
			t.Fatal(err)
		}
		return found
	}
	const in, out, weights = 1 << 38, 1 << 36, 1 << 30
	p := &Program{Scheme: CKKS, LogN: 10, Slots: 1 << 9, Q: append(primes(48, 1), primes(40, 4)...)}
	p.Bootstrapping = &Bootstrapping{Period: period, Lower: 2, Gain: 1.0 / 64, Upper: primes(55, 8+2), P: primes(60, 4)}
	p.Inputs, p.Outputs = []Encoding{{Level: 2, Scale: in}}, []Output{{0, 3, 1, out * weights}}
	p.Tables = []Encoding{{Level: 3, Scale: weights, Factor: true}, {Level: 3, Scale: out * weights}}
	p.Evaluate = func(e *Evaluator, ct []*Ciphertext) {
		e.Bootstrap(ct[0], ct[0], multiplier, 3, float64(out)/in)
		e.Dot(ct[0], 0, []int{0}, ct[0])
		e.SubPlain(ct[0], ct[0], 1)
	}
	return p
}

func TestABootstrapGivesTheSineOfEachValueOverItsSpan(t *testing.T) {
	for period, multiplier := range map[int]int64{16: 1, 512: 1 << 10} {
		p := bootstrappingProgram(t, period, multiplier)
		client, e := NewClient(p), NewEvaluator(p, 2, 0)
		client.DrawSecret()
		sizes := client.keySizes(p)
		client.EvaluationKeys(func(number int, data []byte) {
			if e.SetKey(number, data); uint64(len(data)) != sizes[number] {
				t.Errorf("key %d has %d bytes, not %d", number, len(data), sizes[number])
			}
		})
		if k := e.refresher.(*bootstrapper).keys.EvkDenseToSparse; k.LevelQ() > 0 || k.LevelP() > 0 {
			t.Error("the key under the ephemeral secret has more than two primes")
		}
		e.SetTable(0, []Row{row(p, 3)})
		e.SetTable(1, []Row{row(p, 0.5)})
		values := make([]float64, period)
		for i := range values {
			values[i] = math.Cos(float64(i))
		}
		client.Encrypt(0, row(p, values...))
		e.SetInputs(client.Pack(client.Inputs))
		client.SetOutputs(e.Pack(e.Run(nil)))
		angle := 2 * math.Pi * float64(multiplier) / (1 << 16)
		for i, word := range client.Decrypt()[0] {
			got, wanted := math.Float64frombits(word), 3*math.Sin(angle*values[i%period])/angle-0.5
			if !(math.Abs(got-wanted) < 2e-5) {
				t.Fatalf("period %d: slot %d is %v, not %v", period, i, got, wanted)
			}
		}
	}
}
