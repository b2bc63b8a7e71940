package kernels

import "math/bits"

// mostCombined is how many multiples an accumulator holds, beside a constant.
const mostCombined = 7

// Combiner computes sums of multiples of the same words modulo many primes, as a basis extension does.
type Combiner struct{ arithmetic }

// NewCombiner takes a bound on both the words and the primes, of at most 61 bits.
func (p *Path) NewCombiner(bound uint64) Combiner { return Combiner{p.chooseArithmetic(bound)} }

// Prepare turns words into an operand of combinations, in place.
func (c Combiner) Prepare(words []uint64) {
	if n := len(words); c.dots != nil && c.dots.prepare != nil {
		c.dots.prepare(first(words, n), first(words, n), n, 1)
	}
}

// Combination is a sum of multiples, and a constant, modulo one prime.
type Combination struct {
	modulus *Modulus
	dots    *dotKernels // nil for scalar code
	weights [][]uint64
	offset  uint64
}

// NewCombination prepares the sum of a constant and multiples[k] * xs[k].
func (c Combiner) NewCombination(m *Modulus, multiples []uint64, constant uint64) *Combination {
	made := &Combination{m, c.dots, nil, m.weigh(c.arithmetic, m.shiftLeft(constant, c.radixBits))}
	for _, multiple := range multiples {
		weight := []uint64{m.weigh(c.arithmetic, m.shiftLeft(multiple, c.radixBits))}
		if c.splitsWeights() { // the radix is then one limb, and each limb of a word has a weight
			weight = []uint64{split(m.shiftLeft(multiple, limbBits), limbBits), weight[0]}
		}
		made.weights = append(made.weights, weight)
	}
	if c.splitsWeights() {
		made.offset = m.shiftLeft(constant, limbBits)
	}
	return made
}

// Write writes the combination of some prepared words. The output must not be one of them.
func (c *Combination) Write(out []uint64, xs [][]uint64) {
	var addend []uint64
	wholeRun, offset := bits.Len(uint(len(out))), c.offset
	for start := 0; start < len(xs); start += mostCombined {
		end := min(start+mostCombined, len(xs))
		for _, x := range xs[start:end] {
			first(x, len(out))
		}
		if c.dots == nil {
			c.modulus.dotScalar(out, addend, xs[start:end], c.weights[start:end], 0, wholeRun, offset)
		} else {
			c.modulus.callDot(c.dots.combine, out, addend, xs[start:end], c.weights[start:end], 0, wholeRun, offset)
		}
		addend, offset = out, 0
	}
}

// CountOverflows writes the floor of the sum of ys[k][start+i] / moduli[k], which it rounds as Lattigo does.
func (p *Path) CountOverflows(out []uint64, ys [][]uint64, moduli []float64, start int) {
	if n := len(out); p != scalarPath {
		for k := range moduli {
			first(ys[k][start:], n)
		}
		p.words.countOverflows(first(out, n), &ys[0], &moduli[0], len(moduli), start, n)
		return
	}
	for i := range out {
		sum := 0.0
		for k, modulus := range moduli {
			sum += float64(ys[k][start+i]) / modulus
		}
		out[i] = uint64(sum)
	}
}
