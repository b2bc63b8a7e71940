package fhe

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tuneinsight/lattigo/v6/ring"
)

const testScale = 1 << 30

// testProgram computes x * x + sum(rotate(w * (x + rotate(x, 1)), s) for s in (0, 2)), with every kind of op.
func testProgram(t *testing.T, scheme Scheme, special, digitBits int) *Program {
	generator := ring.NewNTTFriendlyPrimesGenerator(45, 1<<15)
	primes, err := generator.NextDownstreamPrimes(3 + special)
	if err != nil {
		t.Fatal(err)
	}
	p := &Program{Scheme: scheme, LogN: 13, Slots: 1 << 12, Q: primes[:3], T: 65537, Buffers: 2}
	if special > 0 {
		p.P = primes[3:]
	}
	if scheme == CKKS {
		p.T = 0
	}
	p.Keys = []Key{{0, digitBits, 2}, {1, digitBits, 2}, {2, digitBits, 2}}
	p.Tables = []Encoding{{Level: 2, Scale: testScale << 20, Factor: true, Extended: true, Late: true}}
	p.Inputs, p.Outputs = []Encoding{{Level: 2, Scale: testScale << 20}}, []Output{{0, 2, 1, testScale * testScale << 40}}
	if scheme != CKKS {
		p.Outputs[0].Scale = 1
	}
	p.Evaluate = func(e *Evaluator, ct []*Ciphertext) {
		e.RotateExtended(ct[1:], digitBits, ct[0], 0, 1)
		e.Dot(ct[1], 0, []int{0, 1}, ct[1], ct[2])
		e.RotateSum(ct[1], digitBits, []int{0, 2}, ct[1], ct[1])
		e.Mul(ct[0], ct[0], ct[0])
		e.Relinearize(ct[0], digitBits, ct[0])
		e.MulInteger(ct[1], ct[1], -1)
		e.Sub(ct[0], ct[0], ct[1])
	}
	return p
}

func row(p *Program, values ...float64) (r Row) {
	for _, value := range values {
		if r = append(r, uint64(value)); p.Scheme == CKKS {
			r[len(r)-1] = math.Float64bits(value)
		}
	}
	return r
}

func TestThreadsGiveTheSameRightCiphertext(t *testing.T) {
	for name, p := range map[string]*Program{
		"CKKS, one special prime":  testProgram(t, CKKS, 1, 0),
		"CKKS, two special primes": testProgram(t, CKKS, 2, 0),
		"BGV, digits of 15 bits":   testProgram(t, BGV, 0, 15),
	} {
		client, keys := NewClient(p), [][]byte{}
		client.DrawSecret()
		client.EvaluationKeys(func(_ int, data []byte) { keys = append(keys, data) })
		client.Encrypt(0, row(p, 1, 2, 3, 4))
		var results [][]byte
		for _, threads := range []int{1, 3} {
			e := NewEvaluator(p, threads, 1<<30)
			for number, data := range keys {
				e.SetKey(number, data)
			}
			// The second run finds the buffers as the first has left them.
			for range 2 {
				e.SetInputs(client.Pack(client.Inputs))
				results = append(results, e.Pack(e.Run(map[int][]Row{0: slices.Repeat([]Row{row(p, 5, 6, 7, 8)}, 6)}))...)
			}
		}
		for _, result := range results {
			if !bytes.Equal(result, results[0]) {
				t.Errorf("%s: two runs differ", name)
			}
		}
		client.SetOutputs(results)
		slots := client.Decrypt()[0]
		for i, wanted := range []float64{65, 74, 73, 86} {
			got := float64(slots[i])
			if p.Scheme == CKKS {
				got = math.Float64frombits(slots[i])
			}
			if !(math.Abs(got-wanted) < 1e-3) {
				t.Errorf("%s: slot %d is %v, not %v", name, i, got, wanted)
			}
		}
	}
}
