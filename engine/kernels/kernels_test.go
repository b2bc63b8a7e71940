package kernels

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// Each sweep seeds the source anew, so that a test draws the same operands alone as it does after others.
var (
	source = rand.NewPCG(0, 0)
	random = rand.New(source)
)

func succeed[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

// findPrime returns the largest or the least prime of so many bits that is 1 modulo an order, or 0.
func findPrime(width int, order uint64, largest bool) uint64 {
	q, step := uint64(1)<<(width-1)+1, order
	if largest {
		q, step = 1<<width+1-order, -order
	}
	for ; q>>(width-1) == 1; q += step {
		if q%order == 1 && ring.IsPrime(q) {
			return q
		}
	}
	return 0
}

// makeRing spares Lattigo the factoring of q - 1, which is most of the time that a ring takes to make.
func makeRing(n int, q uint64, kind ring.Type) *ring.SubRing {
	newTransformer, order := ring.NewNumberTheoreticTransformerStandard, 2*n
	if kind == ring.ConjugateInvariant {
		newTransformer, order = ring.NewNumberTheoreticTransformerConjugateInvariant, 4*n
	}
	r, root := succeed(ring.NewSubRingWithCustomNTT(n, q, newTransformer, order)), uint64(1)
	for base := uint64(2); ring.ModExp(root, uint64(order/2), q) != q-1; base++ {
		root = ring.ModExp(base, (q-1)/uint64(order), q)
	}
	powers := func(root uint64) []uint64 {
		table := []uint64{ring.MForm(1, q, r.BRedConstant)}
		for exponent := order / 4; exponent > 0; exponent /= 2 {
			factor := ring.ModExp(root, uint64(exponent), q)
			for _, power := range table {
				table = append(table, ring.BRed(power, factor, q, r.BRedConstant))
			}
		}
		return table
	}
	r.RootsForward, r.RootsBackward = powers(root), powers(ring.ModExp(root, q-2, q))
	r.NInv = ring.MForm(ring.ModExp(uint64(order/2), q-2, q), q, r.BRedConstant)
	return r
}

// forEachModulus tries every path with the least and the largest prime of every width.
func forEachModulus(t *testing.T, n int, kind ring.Type, try func(m *Modulus, r *ring.SubRing, expect expectation)) {
	for width := 14; width <= 61; width++ {
		if (testing.Short() || n > BlockWords) && !slices.Contains([]int{22, 31, 50, 51, 60, 61}, width) {
			continue
		}
		for _, largest := range []bool{false, true} {
			q := findPrime(width, 4*uint64(n), largest)
			if q == 0 {
				continue
			}
			source.Seed(q, uint64(n))
			r := makeRing(n, q, kind)
			for _, path := range ListPaths() {
				try(NewModulus(r, path), r, func(what string, got, wanted []uint64) {
					if t.Helper(); !slices.Equal(got, wanted) {
						t.Fatalf("%s differs from Lattigo on the path %s, modulo %d at degree %d", what, path.Name, q, n)
					}
				})
			}
		}
	}
}

type expectation func(what string, got, wanted []uint64)

// makeOperands returns vectors under a bound: the largest, zero, uniform, a mixture of extremes, and the two middles.
func makeOperands(n int, bound uint64) [][]uint64 {
	uniform, mixed := make([]uint64, n), make([]uint64, n)
	for i := range n {
		uniform[i] = random.Uint64N(bound)
		mixed[i] = []uint64{0, 1, bound / 2, bound/2 + 1, bound - 1, bound - 1}[random.IntN(6)] % bound
	}
	return [][]uint64{
		slices.Repeat([]uint64{bound - 1}, n), make([]uint64, n), uniform, mixed,
		slices.Repeat([]uint64{bound / 2}, n), slices.Repeat([]uint64{bound/2 + 1}, n),
	}
}

// compute returns what a function writes over a copy of x.
func compute(x []uint64, write func(out []uint64)) []uint64 {
	out := slices.Clone(x)
	write(out)
	return out
}

func multiply(r *ring.SubRing, x []uint64, c uint64) []uint64 {
	return compute(x, func(out []uint64) { r.MulScalarMontgomery(x, ring.MForm(c, r.Modulus, r.BRedConstant), out) })
}

func TestTransformsAreLattigos(t *testing.T) {
	t.Log("paths:", len(ListPaths()), "from", ListPaths()[0].Name)
	for _, kind := range []ring.Type{ring.Standard, ring.ConjugateInvariant} {
		for n := BlockWords; n <= 1<<17 && (n <= 1<<13 || !testing.Short()); n *= 2 {
			forEachModulus(t, n, kind, func(m *Modulus, r *ring.SubRing, expect expectation) {
				blank := make([]uint64, n)
				for _, x := range makeOperands(n, m.Q) {
					forward := compute(x, func(out []uint64) { r.NTT(x, out) })
					inverse := compute(x, func(out []uint64) { r.INTT(x, out) })
					expect("a transform", compute(blank, func(out []uint64) { m.Transform(out, x) }), forward)
					expect("a transform in place", compute(inverse, func(out []uint64) { m.Transform(out, out) }), x)
					expect("an inverse in place", compute(forward, func(out []uint64) { m.InverseTransform(out, out, 1) }), x)
					scaled := compute(blank, func(out []uint64) { m.InverseTransform(out, x, x[1]) })
					expect("a scaled inverse", scaled, multiply(r, inverse, x[1]))
				}
			})
		}
	}
}

func TestTheHookTakesWordsThatAreNotReduced(t *testing.T) {
	forEachModulus(t, BlockWords, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		hooked := succeed(m.Hooked())
		for _, x := range makeOperands(r.N, 2*m.Q) {
			expect("a transform", compute(x, func(out []uint64) { hooked.NTT(x, out) }), compute(x, func(out []uint64) { r.NTT(x, out) }))
			expect("an inverse", compute(x, func(out []uint64) { hooked.INTT(x, out) }), compute(x, func(out []uint64) { r.INTT(x, out) }))
		}
	})
}

func TestElementwiseKernelsAreLattigos(t *testing.T) {
	forEachModulus(t, BlockWords, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		for _, x := range makeOperands(256, m.Q) {
			for _, y := range makeOperands(256, m.Q) {
				c, difference := y[0], compute(x, func(out []uint64) { r.Sub(x, y, out) })
				expect("x + y", compute(x, func(out []uint64) { m.Add(out, out, y) }), compute(x, func(out []uint64) { r.Add(x, y, out) }))
				expect("x - y", compute(y, func(out []uint64) { m.Sub(out, x, out) }), difference)
				expect("x + c", compute(y, func(out []uint64) { m.AddScalar(out, x, c) }), compute(x, func(out []uint64) { r.AddScalar(x, c, out) }))
				expect("x * c", compute(y, func(out []uint64) { m.Scale(out, x, m.NewFactor(c)) }), multiply(r, x, c))
				expect("(x - y) * c", compute(y, func(out []uint64) { m.ScaleDifference(out, x, out, m.NewFactor(c)) }), multiply(r, difference, c))
			}
		}
	})
}

func TestLiftReducesAnyDigit(t *testing.T) {
	forEachModulus(t, BlockWords, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		for _, d := range []Digit{WholeWord(3 * m.Q), WholeWord(3*m.Q + 1), WholeWord(1<<63 - m.Q), {14, 1<<15 - 1, 1 << 15}, {30, math.MaxUint64, 1 << 31}} {
			for _, x := range makeOperands(256, d.Bound<<d.Shift) {
				expect(fmt.Sprint("the digit ", d), compute(x, func(out []uint64) { m.Lift(out, x, d, m.Q-1) }), compute(x, func(out []uint64) {
					ring.MaskVec(x, d.Shift, d.Mask, out)
					r.Reduce(out, out)
					r.SubScalar(out, 1, out)
				}))
			}
		}
	})
}

func TestATransformTakesAnyDigit(t *testing.T) {
	for _, kind := range []ring.Type{ring.Standard, ring.ConjugateInvariant} {
		forEachModulus(t, BlockWords, kind, func(m *Modulus, r *ring.SubRing, expect expectation) {
			largest := min(min(m.Q, 1<<59)/5*24, 1<<61) // that doubles take without reducing it
			for _, d := range []Digit{WholeWord(largest), WholeWord(min(largest, 1<<51)), WholeWord(1 << 61), {14, 1<<15 - 1, 1 << 15}} {
				for _, x := range makeOperands(r.N, d.Bound<<d.Shift)[:4] {
					wanted := compute(x, func(out []uint64) {
						m.Lift(out, x, d, m.Negate(d.Bound/2))
						r.NTT(out, out)
					})
					expect(fmt.Sprint("the digit ", d), compute(x, func(out []uint64) { m.TransformDigit(out, x, d, d.Bound/2, false) }), wanted)
				}
			}
		})
	}
}

func TestDotsAreLattigos(t *testing.T) {
	const n, start = 256, 128
	forEachModulus(t, BlockWords, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		for _, runs := range [][]int{{1}, {ShortestRun}, {32}, {n}, {1, 1, n, 16}} {
			for kind, addend := range makeOperands(n, m.Q) {
				var xs, weights [][]uint64
				wanted := slices.Clone(addend)
				for k := range []int{2*mostTerms + 1, 1, mostTerms + 2, mostShort, mostTerms, mostShort}[kind] {
					run := runs[k%len(runs)]
					x, weight := makeOperands(n, m.Q)[min(kind, 4)%4], makeOperands(n/run, m.Q)[kind]
					// The extremes are in the weight as Dot reads it.
					inverse, factors := m.Invert(m.Radix()), make([]uint64, n)
					for i := range factors {
						factors[i] = m.Mul(weight[i/run], inverse)
					}
					r.MulCoeffsBarrettThenAdd(x, factors, wanted)
					m.FinishWeight(weight, weight)
					xs, weights = append(xs, x), append(weights, weight)
					expect("a scalar weight", m.NewScalarWeight(factors[0]), weight[:1])
					if run == 1 {
						expect("a weight", compute(x, func(out []uint64) { m.ToWeight(out, factors, 1) }), weight)
					}
				}
				expect("a dot", compute(addend[start:], func(out []uint64) { m.Dot(out, out, xs, weights, start) }), wanted[start:])
				r.Sub(wanted, addend, wanted)
				expect("a dot alone", compute(addend, func(out []uint64) { m.Dot(out, nil, xs, weights, 0) }), wanted)
			}
		}
	})
}

func TestDotsOfOperandsAreLattigos(t *testing.T) {
	const n = BlockWords
	forEachModulus(t, n, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		for kind, count := range []int{mostTerms, 1, mostTerms + 2, mostShort, mostTerms, mostShort} {
			var xs, weights [][]uint64
			wanted := make([]uint64, n)
			for k := range count {
				x, weight := makeOperands(n, m.Q)[min(kind, 4)%4], makeOperands(n, m.Q)[kind]
				r.MulCoeffsBarrettThenAdd(x, weight, wanted)
				if m.ToWeight(weight, weight, 1); k%2 == 0 {
					x = m.ToOperand(make([]uint64, n), x)
				} else {
					r.INTT(x, x)
					m.TransformToOperand(x, x)
				}
				xs, weights = append(xs, x), append(weights, weight)
			}
			expect("a dot", compute(wanted, func(out []uint64) { m.DotOperands(out, nil, xs, weights, 0) }), wanted)
		}
	})
}

func TestTensorsAreLattigos(t *testing.T) {
	const n = BlockWords
	forEachModulus(t, n, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		for kind := range 5 {
			for _, terms := range []int{2, 3} {
				var xs, ys, outs, wanted [][]uint64
				for range terms + 1 {
					xs, ys = append(xs, makeOperands(n, m.Q)[kind]), append(ys, makeOperands(n, m.Q)[kind%4])
					wanted = append(wanted, make([]uint64, n))
				}
				times := []uint64{1, 2, 65537, m.Q / 2, 1}[kind]
				for i, x := range xs[:2] {
					for j, y := range ys[:terms] {
						r.MulCoeffsBarrettThenAdd(multiply(r, x, times%m.Q), y, wanted[i+j])
					}
				}
				outs = slices.Clone([][][]uint64{xs, ys}[kind%2])
				m.Tensor(outs, xs[:2], ys[:terms], makeOperands(n, 1), times, 0)
				expect("a tensor product", slices.Concat(outs...), slices.Concat(wanted...))
			}
		}
	})
}

func TestACombinationTakesTheResiduesOfOtherPrimes(t *testing.T) {
	forEachModulus(t, BlockWords, ring.Standard, func(m *Modulus, r *ring.SubRing, expect expectation) {
		for _, bound := range []uint64{1<<narrowBits - 1, 1<<wideBits - 1, 1<<61 - 1} {
			for kind, multiples := range makeOperands(mostTerms+2, m.Q) {
				wanted, xs := slices.Repeat(multiples[:1], groupWords), [][]uint64{}
				combiner := m.path.NewCombiner(max(bound, m.Q))
				for _, multiple := range multiples {
					xs = append(xs, makeOperands(groupWords, bound)[min(kind, 4)%4])
					r.Add(wanted, multiply(r, xs[len(xs)-1], multiple), wanted)
					combiner.Prepare(xs[len(xs)-1])
				}
				combination := combiner.NewCombination(m, multiples, multiples[0])
				expect("a combination", compute(xs[0], func(out []uint64) { combination.Write(out, xs) }), wanted)
			}
		}
	})
}

func TestOverflowsAreCountedAsInScalarCode(t *testing.T) {
	source.Seed(0, 0)
	for width := 20; width <= 61; width++ {
		for kind := range 4 {
			var ys [][]uint64
			var moduli []float64
			for k := range uint64(5) {
				q := uint64(1)<<width - 1 - 2048*k
				ys, moduli = append(ys, makeOperands(256, q)[kind]), append(moduli, float64(q))
			}
			wanted := compute(ys[0][128:], func(out []uint64) { scalarPath.CountOverflows(out, ys, moduli, 128) })
			for _, path := range ListPaths() {
				if got := compute(ys[0][128:], func(out []uint64) { path.CountOverflows(out, ys, moduli, 128) }); !slices.Equal(got, wanted) {
					t.Fatalf("the path %s counts otherwise at %d bits", path.Name, width)
				}
			}
		}
	}
}

func TestAutomorphismsAreLattigos(t *testing.T) {
	const n = 4 * BlockWords
	for _, kind := range []ring.Type{ring.Standard, ring.ConjugateInvariant} {
		forEachModulus(t, n, kind, func(m *Modulus, r *ring.SubRing, expect expectation) {
			elements := []uint64{5, ring.ModExpPow2(5, random.Uint64N(n), r.NthRoot)}
			if kind == ring.Standard {
				elements = append(elements, r.NthRoot-1, r.NthRoot-25)
			}
			for _, element := range elements {
				index, operands := succeed(ring.AutomorphismNTTIndex(n, r.NthRoot, element)), makeOperands(n, m.Q)
				p, x := m.path.NewPermutation(func() []uint64 { return index }), operands[2]
				for _, addend := range operands {
					moved, sum, wanted := make([]uint64, n), slices.Clone(addend), make([]uint64, n)
					for start := 0; start < n; start += BlockWords {
						m.Permute(moved[start:], nil, x[p.Source(start):], p, start)
						m.Permute(sum[start:], sum[start:], x[p.Source(start):], p, start)
					}
					for i, source := range index {
						wanted[i] = x[source]
					}
					expect("an automorphism", moved, wanted)
					r.Add(wanted, addend, wanted)
					expect("a sum with an automorphism", sum, wanted)
				}
			}
		})
	}
}

func TestTheEnvironmentForcesAPath(t *testing.T) {
	for _, path := range ListPaths() {
		if t.Setenv(PathVariable, path.Name); succeed(ChoosePath()).Name != path.Name {
			t.Errorf("%s is not chosen", path.Name)
		}
	}
	if t.Setenv(PathVariable, ""); succeed(ChoosePath()).Name != ListPaths()[0].Name {
		t.Error("the fastest path is not the default")
	}
	t.Setenv(PathVariable, "neon")
	if _, err := ChoosePath(); err == nil || !strings.Contains(err.Error(), "runs only") {
		t.Errorf("an unknown path gives %v", err)
	}
}

func BenchmarkKernels(b *testing.B) {
	for _, n := range []int{1 << 12, 1 << 16} {
		for _, width := range []int{narrowBits, wideBits} {
			r := makeRing(n, findPrime(width, 4*uint64(n), true), ring.Standard)
			for _, path := range ListPaths() {
				m, out, x := NewModulus(r, path), make([]uint64, n), makeOperands(n, r.Modulus)[:4]
				run := func(name string, kernel func()) {
					b.Run(fmt.Sprintf("%s/%d/%dbits/%s", name, n, width, path.Name), func(b *testing.B) {
						for b.Loop() {
							kernel()
						}
					})
				}
				run("forward", func() { m.Transform(out, x[2]) })
				run("inverse", func() { m.InverseTransform(out, x[2], 1) })
				weights := makeOperands(n, m.Q)
				for _, weight := range weights {
					m.ToWeight(weight, weight, 1)
				}
				run("dot4", func() { m.Dot(out, nil, x, weights, 0) })
				combination := path.NewCombiner(m.Q).NewCombination(m, x[2][:4], 0)
				for _, words := range x {
					path.NewCombiner(m.Q).Prepare(words)
				}
				run("combination4", func() { combination.Write(out, x) })
			}
		}
	}
}

func TestVectorsUnpackAllButTheLastGroup(t *testing.T) {
	forEachModulus(t, BlockWords, ring.Standard, func(m *Modulus, _ *ring.SubRing, expect expectation) {
		width := bits.Len64(m.Q)
		for _, x := range makeOperands(2*groupWords, 1<<width) {
			packed, out := make([]byte, len(x)*width/8), make([]uint64, len(x))
			for bit := range len(x) * width {
				packed[bit/8] |= byte(x[bit/width]>>(bit%width)&1) << (bit % 8)
			}
			if m.UnpackFirst(out, packed) > 0 || !m.isScalar() {
				expect("unpacking", out, slices.Concat(x[:groupWords], make([]uint64, groupWords)))
			}
		}
	})
}
