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

// basis is the primes of Q and of P, in one list.
type basis struct {
	n, q   int
	rings  []*ring.SubRing
	inUse  [2][][]int
	params *rlwe.Parameters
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
		b.inUse[0], b.inUse[1] = append(b.inUse[0], primes[:level+1]), append(b.inUse[1], primes)
	}
	return b
}

func (b *basis) special() int { return len(b.rings) - b.q }

func (b *basis) primes(level int, extended bool) []int {
	if extended {
		return b.inUse[1][level]
	}
	return b.inUse[0][level]
}

// grown returns p with room for the given primes.
func (b *basis) grown(p poly, primes []int) poly {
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
		c.parts[part] = b.grown(c.parts[part], b.primes(s.level, s.extended))
	}
	c.shape = s
}

// view shares p's words.
func (b *basis) view(p poly, level int, extended bool) (v ringqp.Poly) {
	if v.Q.Coeffs = p[:level+1]; extended {
		v.P.Coeffs = p[b.q:]
	}
	return v
}

// flat shares v's words.
func (b *basis) flat(v ringqp.Poly) poly {
	p := make(poly, len(b.rings))
	copy(p, v.Q.Coeffs)
	copy(p[b.q:], v.P.Coeffs)
	return p
}

// element shares c's words, for Lattigo's own routines.
func (b *basis) element(c *Ciphertext, metadata rlwe.MetaData) *rlwe.Ciphertext {
	element := &rlwe.Ciphertext{}
	element.MetaData = &metadata
	for _, part := range c.parts[:c.degree+1] {
		element.Value = append(element.Value, b.view(part, c.level, false).Q)
	}
	return element
}

// sum adds up residues, and reduces them only when a word could overflow.
type sum struct {
	ring  *ring.SubRing
	words []uint64
	load  uint64 // each word is at most this many moduli; at 0 the words are not set yet
}

// expect makes room for a term of at most this many moduli, and says whether it is the first.
func (s *sum) expect(moduli uint64) bool {
	if !s.fits(moduli) {
		s.reduce()
	}
	s.load += moduli
	return s.load == moduli
}

func (s *sum) fits(moduli uint64) bool { return s.load+moduli <= math.MaxUint64/s.ring.Modulus }

func (s *sum) reduce() {
	s.reduceTo(s.words)
	s.load = 1
}

// addProduct takes a factor in Montgomery form.
func (s *sum) addProduct(factor, x []uint64) {
	if s.expect(2) {
		s.ring.MulCoeffsMontgomeryLazy(factor, x, s.words)
	} else {
		s.ring.MulCoeffsMontgomeryLazyThenAddLazy(factor, x, s.words)
	}
}

// addMultiple takes a scalar in Montgomery form.
func (s *sum) addMultiple(scalar uint64, x []uint64) {
	if s.expect(1) {
		s.ring.MulScalarMontgomery(x, scalar, s.words)
	} else {
		s.ring.MulScalarMontgomeryThenAdd(x, scalar, s.words)
	}
}

func (s *sum) add(x []uint64) {
	if s.expect(1) {
		copy(s.words, x)
	} else {
		s.ring.AddLazy(s.words, x, s.words)
	}
}

func (s *sum) reduceTo(out []uint64) {
	if s.load == 0 {
		clear(out)
	} else {
		s.ring.Reduce(s.words, out)
	}
}
