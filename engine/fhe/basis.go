package fhe

import (
	"math"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
)

// poly holds a polynomial's residues by the number of the prime: those of Q, then those of P. Unused ones may be nil.
type poly = [][]uint64

// Ciphertext is a buffer for an encrypted vector of slots. It grows to the largest that it has held, and stays so.
type Ciphertext struct {
	parts [maxDegree + 1]poly
	shape
}

type shape struct {
	degree, level int
	extended      bool // it is modulo QP, and holds P times its value
}

func (t Type) shape() shape { return shape{t.Degree, t.Level, t.Extended} }

// basis holds the primes of Q and of P, in one list.
type basis struct {
	n, q          int // the ring degree, and the number of primes in Q
	rings         []*ring.SubRing
	primesByLevel [2][][]int
	params        *rlwe.Parameters
}

func newBasis(params *rlwe.Parameters) *basis {
	b := &basis{n: params.N(), q: params.QCount(), params: params}
	b.rings = append(b.rings, params.RingQ().SubRings...)
	if params.PCount() > 0 {
		b.rings = append(b.rings, params.RingP().SubRings...)
	}
	for level := range b.q {
		var primes []int
		for prime := range b.rings {
			if prime <= level || prime >= b.q {
				primes = append(primes, prime)
			}
		}
		b.primesByLevel[0] = append(b.primesByLevel[0], primes[:level+1])
		b.primesByLevel[1] = append(b.primesByLevel[1], primes)
	}
	return b
}

func (b *basis) countSpecial() int { return len(b.rings) - b.q }

// listPrimes returns the numbers of the primes up to a level, and those of P if extended.
func (b *basis) listPrimes(level int, extended bool) []int {
	if extended {
		return b.primesByLevel[1][level]
	}
	return b.primesByLevel[0][level]
}

// grow returns p with room for the given primes.
func (b *basis) grow(p poly, primes []int) poly {
	if p == nil {
		p = make(poly, len(b.rings))
	}
	for _, prime := range primes {
		if p[prime] == nil {
			p[prime] = make([]uint64, b.n)
		}
	}
	return p
}

// reshape makes room in a buffer and leaves its words as they are, since it may hold an operand.
func (b *basis) reshape(c *Ciphertext, s shape) {
	for part := range s.degree + 1 {
		c.parts[part] = b.grow(c.parts[part], b.listPrimes(s.level, s.extended))
	}
	c.shape = s
}

// viewAsQP returns p as Lattigo's polynomial modulo QP, which shares its words.
func (b *basis) viewAsQP(p poly, level int, extended bool) (v ringqp.Poly) {
	if v.Q.Coeffs = p[:level+1]; extended {
		v.P.Coeffs = p[b.q:]
	}
	return v
}

// flatten returns v as one list of residues, which shares its words.
func (b *basis) flatten(v ringqp.Poly) poly {
	p := make(poly, len(b.rings))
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

// lazySum adds up residues, and reduces them only when a word could overflow.
type lazySum struct {
	ring  *ring.SubRing
	words []uint64
	load  uint64 // each word is at most this many moduli; at 0 the words are not set yet
}

// reserve makes room for a term of at most this many moduli, and says whether it is the first.
func (s *lazySum) reserve(moduli uint64) bool {
	if !s.hasRoom(moduli) {
		s.reduce()
	}
	s.load += moduli
	return s.load == moduli
}

func (s *lazySum) hasRoom(moduli uint64) bool { return s.load+moduli <= math.MaxUint64/s.ring.Modulus }

func (s *lazySum) reduce() {
	s.reduceTo(s.words)
	s.load = 1
}

// addProduct adds x times a factor in Montgomery form.
func (s *lazySum) addProduct(factor, x []uint64) {
	if s.reserve(2) {
		s.ring.MulCoeffsMontgomeryLazy(factor, x, s.words)
	} else {
		s.ring.MulCoeffsMontgomeryLazyThenAddLazy(factor, x, s.words)
	}
}

// addMultiple adds x times a scalar in Montgomery form.
func (s *lazySum) addMultiple(scalar uint64, x []uint64) {
	if s.reserve(1) {
		s.ring.MulScalarMontgomery(x, scalar, s.words)
	} else {
		s.ring.MulScalarMontgomeryThenAdd(x, scalar, s.words)
	}
}

func (s *lazySum) add(x []uint64) {
	if s.reserve(1) {
		copy(s.words, x)
	} else {
		s.ring.AddLazy(s.words, x, s.words)
	}
}

func (s *lazySum) reduceTo(out []uint64) {
	if s.load == 0 {
		clear(out)
	} else {
		s.ring.Reduce(s.words, out)
	}
}
