package fhe

import (
	"math/big"
	"slices"

	"slotwise/engine/kernels"
)

// extension takes a polynomial modulo S, the product of some source primes, to any other prime. It is centred on zero.
//
// With y[k] = x / (S / s[k]) modulo each source s[k], x is the sum of y[k] * S / s[k], less some overflows of S. Floats
// count those, as in the method of Halevi, Polyakov and Shoup.
type extension struct {
	sources        []int
	floats         []float64
	scales, halves []uint64 // by source: what takes x to y, and what that makes of S / 2
	combiner       kernels.Combiner
	targets        []target // by prime
}

type target struct {
	minusHalf   uint64
	combination *kernels.Combination // of the ys and the count of overflows
	inverse     kernels.Factor       // of S
}

// findExtension takes some neighbours in the list of a level's primes.
func (b *basis) findExtension(sources []int) *extension {
	name := [3]int{sources[0], sources[len(sources)-1], len(sources)}
	return remember(&b.extensions, name, func() *extension { return b.newExtension(sources) })
}

func (b *basis) newExtension(sources []int) *extension {
	x, product := &extension{sources: sources}, b.multiplyPrimes(sources)
	half, others := new(big.Int).Rsh(product, 1), []*big.Int{}
	for k, prime := range sources {
		m := b.moduli[prime]
		others = append(others, new(big.Int).Div(product, new(big.Int).SetUint64(m.Q)))
		x.floats, x.scales = append(x.floats, float64(m.Q)), append(x.scales, m.Invert(reduce(others[k], m)))
		x.halves = append(x.halves, m.Mul(reduce(half, m), x.scales[k]))
	}
	x.combiner = b.path.NewCombiner(b.largestPrime)
	for _, m := range b.moduli {
		var multiples []uint64
		for _, other := range others {
			multiples = append(multiples, reduce(other, m))
		}
		whole, minusHalf := reduce(product, m), m.Negate(reduce(half, m))
		combination := x.combiner.NewCombination(m, append(multiples, m.Negate(whole)), minusHalf)
		x.targets = append(x.targets, target{minusHalf, combination, m.NewFactor(m.Invert(whole))})
	}
	return x
}

// prepareExtension returns the ys of a transformed polynomial, and then any counts of overflows. They are borrowed.
func (e evaluator) prepareExtension(x *extension, p poly) [][]uint64 {
	count := len(x.sources)
	ys := e.borrowMany(count + min(count-1, 1))
	e.forEach(count, transformPasses, func(e evaluator, k int) {
		m := e.moduli[x.sources[k]]
		m.InverseTransform(ys[k], p[x.sources[k]], x.scales[k])
		m.AddScalar(ys[k], ys[k], x.halves[k])
	})
	if count > 1 {
		e.forEachBlock(x.sources[:1], 4*count, func(_ *scratch, b block) {
			e.path.CountOverflows(b.in(ys[count]), ys, x.floats, b.start)
			for _, y := range ys[:count] {
				x.combiner.Prepare(b.in(y))
			}
		})
	}
	return ys
}

// extend writes the transformed residue modulo one prime.
func (b *basis) extend(out []uint64, x *extension, ys [][]uint64, prime int) {
	if m, to := b.moduli[prime], &x.targets[prime]; len(x.sources) == 1 {
		m.Lift(out, ys[0], kernels.WholeWord(b.moduli[x.sources[0]].Q), to.minusHalf)
	} else {
		to.combination.Write(out, ys)
	}
	b.moduli[prime].Transform(out, out)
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
		e.extend(remainder, x, ys, prime)
		e.moduli[prime].ScaleDifference(out[prime], p[prime], remainder, x.targets[prime].inverse)
	})
}

func (x *extension) hasSource(prime int) bool { return slices.Contains(x.sources, prime) }
