package kernels

import "math/bits"

// mostSplitTerms is how many split words an accumulator holds the multiples of.
const mostSplitTerms = 7

// Combiner computes sums of multiples of the same words modulo many primes, as a basis extension does.
type Combiner struct {
	path *Path
	arithmetic
}

// NewCombiner takes a bound on both the words and the primes, of at most 61 bits.
func (p *Path) NewCombiner(bound uint64) Combiner { return Combiner{p, p.chooseArithmetic(bound)} }

// Prepare turns words into an operand of combinations, in place.
func (c Combiner) Prepare(words []uint64) {
	if n := len(words); c.splitsWeights() {
		c.path.words.split(first(words, n), first(words, n), n)
	}
}

// Combination is a sum of multiples, and a constant, modulo one prime.
type Combination struct {
	modulus   *Modulus
	kernel    dotKernel // nil for scalar code
	mostTerms int
	weights   [][]uint64
	offset    uint64
}

// NewCombination prepares the sum of a constant and multiples[k] * xs[k].
func (c Combiner) NewCombination(m *Modulus, multiples []uint64, constant uint64) *Combination {
	made := &Combination{modulus: m, mostTerms: mostTerms, offset: m.shiftLeft(constant, c.radixBits)}
	weigh := func(multiple uint64) []uint64 { return []uint64{m.shiftLeft(multiple, c.radixBits)} }
	if c.splitsWeights() {
		made.kernel, made.mostTerms, made.offset = c.path.words.splitDot, mostSplitTerms, m.shiftLeft(constant, limbBits)
		weigh = func(multiple uint64) []uint64 {
			return []uint64{split(m.shiftLeft(multiple, limbBits)), split(m.shiftLeft(multiple, 2*limbBits))}
		}
	} else if c.dots != nil {
		made.kernel = c.dots.runs
	}
	for _, multiple := range multiples {
		made.weights = append(made.weights, weigh(multiple))
	}
	return made
}

// Write writes the combination of some prepared words. The output may be none of them.
func (c *Combination) Write(out []uint64, xs [][]uint64) {
	var addend []uint64
	wholeRun, offset := bits.Len(uint(len(out))), c.offset
	for start := 0; start < len(xs); start += c.mostTerms {
		end := min(start+c.mostTerms, len(xs))
		for _, x := range xs[start:end] {
			first(x, len(out))
		}
		if c.kernel == nil {
			c.modulus.dotScalar(out, addend, xs[start:end], c.weights[start:end], 0, wholeRun, offset)
		} else {
			c.modulus.callDot(c.kernel, out, addend, xs[start:end], c.weights[start:end], 0, wholeRun, offset)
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
