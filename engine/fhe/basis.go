package fhe

import (
	"math/big"
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"

	"slotwise/engine/kernels"
)

// poly holds a polynomial's residues by the number of the prime: those of Q, then those of P. Unused ones may be nil.
type poly = [][]uint64

// Ciphertext is an encrypted vector of slots. Its residues are on loan from an arena.
type Ciphertext struct {
	parts [maxDegree + 1]poly
	shape
}

// shape says which residues a ciphertext has.
//
// An extended one stands for P times its value, modulo QP. Its residues modulo Q are kept divided by P, as are those of
// keys. So any ciphertext is an extended one whose residues modulo P are zero.
type shape struct {
	degree, level int
	extended      bool // it still has the residues modulo P of a key switch
}

func (t Type) shape() shape { return shape{t.Degree, t.Level, t.Extended} }

// atLevel returns c without the primes above a level. The two share their words.
func (c *Ciphertext) atLevel(level int) *Ciphertext {
	return &Ciphertext{c.parts, shape{c.degree, level, c.extended}}
}

// basis holds the primes of Q and of P, in one list.
type basis struct {
	n, q          int // the ring degree, and the number of primes in Q
	moduli        []*kernels.Modulus
	largestPrime  uint64
	primesByLevel [2][][]int
	overP         []uint64 // 1 / P modulo each prime of Q, and 1 modulo the others
	params        *rlwe.Parameters
	path          *kernels.Path
	extensions    sync.Map // by their primes
	permutations  sync.Map // by Galois element
}

// newBasis also gives Lattigo's rings the transforms of the path.
func newBasis(params *rlwe.Parameters, path *kernels.Path) *basis {
	return assembleBasis(params, path, append(hookRing(params.RingQ(), path), hookRing(params.RingP(), path)...))
}

// hookRing returns the moduli of a ring that may be nil, and has Lattigo transform by them from now on.
func hookRing(r *ring.Ring, path *kernels.Path) (moduli []*kernels.Modulus) {
	if r == nil || r.N() < blockWords {
		return nil
	}
	for prime, plain := range r.SubRings {
		moduli = append(moduli, kernels.NewModulus(plain, path))
		r.SubRings[prime] = succeed(moduli[prime].Hooked())
	}
	return moduli
}

func assembleBasis(params *rlwe.Parameters, path *kernels.Path, moduli []*kernels.Modulus) *basis {
	b := &basis{n: params.N(), q: params.QCount(), moduli: moduli, params: params, path: path}
	for _, m := range moduli {
		b.largestPrime = max(b.largestPrime, m.Q)
	}
	for level := range b.q {
		var primes []int
		for prime := range moduli {
			if prime <= level || prime >= b.q {
				primes = append(primes, prime)
			}
		}
		b.primesByLevel[0] = append(b.primesByLevel[0], primes[:level+1])
		b.primesByLevel[1] = append(b.primesByLevel[1], primes)
	}
	b.overP = slices.Repeat([]uint64{1}, len(moduli))
	for prime, m := range moduli[:b.q] {
		b.overP[prime] = m.Invert(reduce(b.multiplyPrimes(b.listSpecial()), m))
	}
	return b
}

// keepSpecial returns the basis with only the first primes of P.
func (b *basis) keepSpecial(count int) *basis {
	return assembleBasis(b.params, b.path, b.moduli[:b.q+count])
}

func (b *basis) countSpecial() int { return len(b.moduli) - b.q }

func (b *basis) listSpecial() []int { return b.listPrimes(0, true)[1:] }

// listPrimes returns the numbers of the primes up to a level, and those of P if extended.
func (b *basis) listPrimes(level int, extended bool) []int {
	if extended {
		return b.primesByLevel[1][level]
	}
	return b.primesByLevel[0][level]
}

func (b *basis) multiplyPrimes(primes []int) *big.Int {
	product := big.NewInt(1)
	for _, prime := range primes {
		product.Mul(product, new(big.Int).SetUint64(b.moduli[prime].Q))
	}
	return product
}

func reduce(number *big.Int, m *kernels.Modulus) uint64 {
	return new(big.Int).Mod(number, new(big.Int).SetUint64(m.Q)).Uint64()
}

// computeFactors returns a number modulo each prime.
func (b *basis) computeFactors(number *big.Int) (factors []kernels.Factor) {
	for _, m := range b.moduli {
		factors = append(factors, m.NewFactor(reduce(number, m)))
	}
	return factors
}

// findPermutation returns the automorphism of a Galois element.
func (b *basis) findPermutation(element uint64) *kernels.Permutation {
	return remember(&b.permutations, element, func() *kernels.Permutation {
		return b.path.NewPermutation(func() []uint64 {
			return succeed(ring.AutomorphismNTTIndex(b.n, b.params.RingQ().NthRoot(), element))
		})
	})
}

// remember returns the value of a key, which it makes at the first call.
func remember[Key comparable, Value any](known *sync.Map, key Key, makeValue func() Value) Value {
	value, isKnown := known.Load(key)
	if !isKnown {
		value, _ = known.LoadOrStore(key, makeValue())
	}
	return value.(Value)
}

// viewAsQP returns p as Lattigo's polynomial modulo QP, which shares its words.
func (b *basis) viewAsQP(p poly, level int, extended bool) (v ringqp.Poly) {
	if v.Q.Coeffs = p[:level+1]; extended {
		v.P.Coeffs = p[b.q:len(b.moduli)]
	}
	return v
}

// flatten returns v as one list of residues, which shares its words.
func (b *basis) flatten(v ringqp.Poly) poly {
	p := make(poly, len(b.moduli))
	copy(p, v.Q.Coeffs)
	copy(p[b.q:], v.P.Coeffs)
	return p
}

// viewAsElement returns c as a ciphertext for Lattigo's routines, which shares its words.
func (b *basis) viewAsElement(c *Ciphertext, metadata rlwe.MetaData) *rlwe.Ciphertext {
	element := &rlwe.Ciphertext{}
	element.MetaData = &metadata
	for _, part := range c.parts[:c.degree+1] {
		element.Value = append(element.Value, b.viewAsQP(part, c.level, false).Q)
	}
	return element
}
