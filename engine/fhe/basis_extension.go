package fhe

import (
	"math/big"
	"slices"

	"slotwise/engine/kernels"
)

// extension takes a polynomial modulo S, the product of some source primes, to any other prime. It is centred on zero.
//
// With y[k] = x / (S / s[k]) modulo each source s[k], x is the sum of y[k] * S / s[k], less some overflows of S. Floats
// count those, as in the method of Halevi, Polyakov and Shoup. If the sources include P, the polynomial is extended, so
// both its residues modulo Q and the results are divided by P.
type extension struct {
	sources        []int
	hasP           bool
	floats         []float64
	scales, halves []uint64 // by source: what takes x to y, and what that makes of S / 2
	combiner       kernels.Combiner
	targets        []target // by prime
}

type target struct {
	combination *kernels.Combination // of the ys and any count of overflows
	inverse     kernels.Factor       // of the sources that are in Q
}

// findExtension takes some neighbours in the list of a level's primes.
func (b *basis) findExtension(sources []int) *extension {
	name := [3]int{sources[0], sources[len(sources)-1], len(sources)}
	return remember(&b.extensions, name, func() *extension { return b.newExtension(sources) })
}

func (b *basis) newExtension(sources []int) *extension {
	x := &extension{sources: sources, hasP: slices.Max(sources) >= b.q, combiner: b.path.NewCombiner(b.largestPrime)}
	product := b.multiplyPrimes(sources)
	half, multiples := new(big.Int).Rsh(product, 1), []*big.Int{}
	// keep returns a number as a residue of the polynomial holds it.
	keep := func(number *big.Int, prime int) uint64 {
		if m := b.moduli[prime]; x.hasP {
			return m.Mul(reduce(number, m), b.overP[prime])
		}
		return reduce(number, b.moduli[prime])
	}
	for k, prime := range sources {
		m := b.moduli[prime]
		multiples = append(multiples, new(big.Int).Div(product, new(big.Int).SetUint64(m.Q)))
		x.floats, x.scales = append(x.floats, float64(m.Q)), append(x.scales, m.Invert(keep(multiples[k], prime)))
		x.halves = append(x.halves, m.Mul(keep(half, prime), x.scales[k]))
	}
	if len(sources) > 1 {
		multiples = append(multiples, new(big.Int).Neg(product))
	}
	for prime, m := range b.moduli {
		var residues []uint64
		for _, multiple := range multiples {
			residues = append(residues, keep(multiple, prime))
		}
		minusHalf, inverse := m.Negate(keep(half, prime)), m.NewFactor(m.Invert(keep(product, prime)))
		x.targets = append(x.targets, target{x.combiner.NewCombination(m, residues, minusHalf), inverse})
	}
	return x
}

// isLift returns whether the extension only reduces each word.
func (x *extension) isLift() bool { return len(x.sources) == 1 && !x.hasP }

// prepareExtension returns the ys of a transformed polynomial, and then any counts of overflows. They are borrowed.
func (e evaluator) prepareExtension(x *extension, p poly) [][]uint64 {
	count := len(x.sources)
	ys := e.borrowMany(count + min(count-1, 1))
	e.forEach(count, transformPasses, func(e evaluator, k int) {
		e.moduli[x.sources[k]].InverseTransform(ys[k], p[x.sources[k]], x.scales[k])
	})
	e.forEachBlock(x.sources[:1], 4*count-3, func(_ *scratch, b block) {
		for k, prime := range x.sources {
			e.moduli[prime].AddScalar(b.in(ys[k]), b.in(ys[k]), x.halves[k])
		}
		if count > 1 {
			e.path.CountOverflows(b.in(ys[count]), ys, x.floats, b.start)
		}
		for k := 0; k < len(ys) && !x.isLift(); k++ {
			x.combiner.Prepare(b.in(ys[k]))
		}
	})
	return ys
}

// extend writes the transform modulo one prime, as residues or else as an operand of dots.
func (b *basis) extend(out []uint64, x *extension, ys [][]uint64, prime int, toOperand bool) {
	m := b.moduli[prime]
	if source := b.moduli[x.sources[0]].Q; x.isLift() {
		m.TransformDigit(out, ys[0], kernels.WholeWord(source), source/2, toOperand)
	} else if x.targets[prime].combination.Write(out, ys); toOperand {
		m.TransformToOperand(out, out)
	} else {
		m.Transform(out, out)
	}
}

// countPasses returns about the cost of extend.
func (x *extension) countPasses() int { return transformPasses + len(x.sources) }

// modDown divides a ciphertext of degree 1 by its primes above a level, and rounds.
func (e evaluator) modDown(out, a *Ciphertext, divisors []int, level int) {
	parts := a.parts
	e.reshape(out, shape{1, level, false})
	e.forEach(2, (level+1+len(divisors))*2*transformPasses, func(e evaluator, part int) {
		e.divide(out.parts[part], parts[part], divisors, level)
		e.giveBack(out.parts[part][level+1:])
	})
}

// divide is modDown for one polynomial.
func (e evaluator) divide(out, p poly, divisors []int, level int) {
	x := e.findExtension(divisors)
	ys := e.prepareExtension(x, p)
	defer e.giveBack(ys)
	e.forEach(level+1, x.countPasses(), func(e evaluator, prime int) {
		remainder := e.ownScratch().takeResidue(e.n)
		if e.extend(remainder, x, ys, prime, false); divisors[0] >= e.q {
			e.moduli[prime].Sub(out[prime], p[prime], remainder)
		} else {
			e.moduli[prime].ScaleDifference(out[prime], p[prime], remainder, x.targets[prime].inverse)
		}
	})
}

func (x *extension) hasSource(prime int) bool { return slices.Contains(x.sources, prime) }
