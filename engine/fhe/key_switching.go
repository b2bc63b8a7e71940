package fhe

import (
	"math/big"
	"slices"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// transformPasses is about how many passes over its words take as long as a number-theoretic transform.
const transformPasses = 6

// keySwitcher holds the scratch space of a key switch.
//
// A switch decomposes a polynomial into digits, multiplies those by a key modulo QP, and divides by P. Rotations of
// one ciphertext share the first step, and a sum of rotations shares the last.
type keySwitcher struct {
	digits       []poly
	digitBuffers []poly
	coefficients poly
	total, spare Ciphertext
	loads        [2][]uint64 // of total's words, by part and prime
	remainders   [2][]uint64
	p            []uint64   // P modulo each prime
	inverses     [][]uint64 // [divisor][prime]: minus the inverse of one prime modulo another
	decomposer   *ring.Decomposer
	extender     *ring.BasisExtender
	permuter     *ring.Ring
}

func newKeySwitcher(b *basis) keySwitcher {
	s := keySwitcher{permuter: b.params.RingQ().AtLevel(0)}
	for part := range 2 {
		s.loads[part], s.remainders[part] = make([]uint64, len(b.rings)), make([]uint64, b.n)
	}
	p := big.NewInt(1)
	for _, r := range b.rings[b.q:] {
		p.Mul(p, new(big.Int).SetUint64(r.Modulus))
	}
	s.p = b.computeResidues(p)
	for _, divisor := range b.rings {
		var inverses []uint64
		for _, r := range b.rings {
			inverse := ring.ModExp(divisor.Modulus%r.Modulus, r.Modulus-2, r.Modulus)
			inverses = append(inverses, toMontgomery(r, r.Modulus-inverse))
		}
		s.inverses = append(s.inverses, inverses)
	}
	if b.countSpecial() > 1 {
		s.decomposer = ring.NewDecomposer(b.params.RingQ(), b.params.RingP())
		s.extender = ring.NewBasisExtender(b.params.RingQ(), b.params.RingP())
	}
	return s
}

// clearTotal forgets a sum that a failed evaluation may have left.
func (s *keySwitcher) clearTotal() {
	clear(s.loads[0])
	clear(s.loads[1])
}

// Relinearize brings a from degree 2 to degree 1.
func (e *evaluator) Relinearize(out, a *Ciphertext, keyNumber, digitBits int) {
	e.decompose(a.parts[2], a.level, digitBits, false)
	k := e.keys[keyNumber]
	e.accumulate(*a, 2, func(scratch *threadScratch, total *lazySum, part, prime int) {
		e.addKeyProduct(total, k, part, prime)
		e.addLifted(total, a, part, prime)
	})
	e.finishTotal(out, false)
}

// Rotate writes a with its slots moved toward lower indices, by the shift of each key.
//
// Extended results are not divided by P.
func (e *evaluator) Rotate(outs []*Ciphertext, a *Ciphertext, keys []int, digitBits int, extended bool) {
	if slices.Max(keys) != noKey {
		e.decompose(a.parts[1], a.level, digitBits, e.spec.Parameters.Rounds)
	}
	for i := range keys {
		e.addRotations(a, keys[i:i+1])
		e.finishTotal(outs[i], extended)
	}
}

// rotations is the terms of a sum that rotate one operand, by the shift of each key.
type rotations struct {
	operand *Ciphertext
	keys    []int
}

// RotateSum writes a sum of rotations. An extended result is not divided by P.
func (e *evaluator) RotateSum(out *Ciphertext, terms []rotations, digitBits int, extended bool) {
	for _, term := range terms {
		a := term.operand
		if slices.Max(term.keys) != noKey {
			source := a.parts[1]
			if a.extended && e.countSpecial() > 0 {
				e.reshape(&e.spare, shape{0, a.level, false})
				e.modDownByP(e.spare.parts[:1], a.parts[1:2], a.level)
				source = e.spare.parts[0]
			}
			e.decompose(source, a.level, digitBits, e.spec.Parameters.Rounds)
		}
		e.addRotations(a, term.keys)
	}
	e.finishTotal(out, extended)
}

// addRotations adds rotations of a to the total. The digits must be those of a.
func (e *evaluator) addRotations(a *Ciphertext, keys []int) {
	e.accumulate(*a, len(keys)*(len(e.digits)+2), func(scratch *threadScratch, total *lazySum, part, prime int) {
		for _, number := range keys {
			if number == noKey {
				e.addLifted(total, a, part, prime)
				continue
			}
			k, term := e.keys[number], lazySum{total.ring, scratch[0], 0}
			e.addKeyProduct(&term, k, part, prime)
			if part == 0 {
				e.addLifted(&term, a, part, prime)
			}
			// The total may need a modulus of room even after it is reduced.
			if !term.hasRoom(1) {
				term.reduce()
			}
			from, to := ring.Poly{Coeffs: [][]uint64{term.words}}, ring.Poly{Coeffs: [][]uint64{total.words}}
			if total.reserve(term.load) {
				e.permuter.AutomorphismNTTWithIndex(from, k.permutation, to)
			} else {
				e.permuter.AutomorphismNTTWithIndexThenAddLazy(from, k.permutation, to)
			}
		}
	})
}

// accumulate calls a function that adds to the total, for each part and prime.
func (e *evaluator) accumulate(a Ciphertext, passes int, do func(_ *threadScratch, _ *lazySum, part, prime int)) {
	e.reshape(&e.total, shape{1, a.level, true})
	primes := e.listPrimes(a.level, true)
	e.pool.forEach(2*len(primes), 2*passes*len(primes)*e.n, func(scratch *threadScratch, piece int) {
		part, prime := piece%2, primes[piece/2]
		total := lazySum{e.rings[prime], e.total.parts[part][prime], e.loads[part][prime]}
		do(scratch, &total, part, prime)
		e.loads[part][prime] = total.load
	})
}

// addKeyProduct adds the inner product of the digits and one part of a key.
func (e *evaluator) addKeyProduct(total *lazySum, k *key, part, prime int) {
	for number, digit := range e.digits {
		total.addProduct(k.rows[number][part][prime], digit[prime])
	}
}

// addLifted adds one part of a, as it is modulo QP.
func (e *evaluator) addLifted(total *lazySum, a *Ciphertext, part, prime int) {
	if a.extended || e.countSpecial() == 0 {
		total.add(a.parts[part][prime])
	} else if prime < e.q {
		total.addMultiple(e.p[prime], a.parts[part][prime])
	}
}

// finishTotal moves the total to out, and leaves it at zero.
func (e *evaluator) finishTotal(out *Ciphertext, extended bool) {
	level, reduced := e.total.level, out
	e.reshape(out, shape{1, level, extended})
	if e.countSpecial() > 0 && !extended {
		reduced = &e.total
	}
	e.accumulate(e.total, 1, func(_ *threadScratch, total *lazySum, part, prime int) {
		total.reduceTo(reduced.parts[part][prime])
		total.load = 0
	})
	if reduced != out {
		e.modDownByP(out.parts[:2], reduced.parts[:2], level)
	}
}

// modDownByP divides extended parts by P, and rounds.
func (e *evaluator) modDownByP(outs, parts []poly, level int) {
	if e.countSpecial() == 1 {
		e.modDown(outs, parts, e.q, level)
		return
	}
	e.pool.forEach(len(parts), transformPasses*e.n, func(_ *threadScratch, part int) {
		from := e.viewAsQP(parts[part], level, true)
		e.extender.ModDownQPtoQNTT(level, e.countSpecial()-1, from.Q, from.P, e.viewAsQP(outs[part], level, false).Q)
	})
}

// modDown divides the parts by one of their primes, and rounds. It keeps the primes up to a level.
func (e *evaluator) modDown(outs, parts []poly, divisor, level int) {
	last := e.rings[divisor]
	half := last.Modulus / 2
	e.pool.forEach(len(parts), transformPasses*e.n, func(_ *threadScratch, part int) {
		last.INTT(parts[part][divisor], e.remainders[part])
		last.AddScalar(e.remainders[part], half, e.remainders[part])
	})
	e.pool.forEach(len(parts)*(level+1), transformPasses*e.n, func(scratch *threadScratch, piece int) {
		part, prime := piece%len(parts), piece/len(parts)
		r := e.rings[prime]
		transformCentred(r, e.remainders[part], half, scratch[0])
		r.SubThenMulScalarMontgomeryTwoModulus(scratch[0], parts[part][prime], e.inverses[divisor][prime], outs[part][prime])
	})
}

// transformCentred writes the transform of x - half. It is not reduced, which a Montgomery product does not need.
func transformCentred(r *ring.SubRing, x []uint64, half uint64, out []uint64) {
	r.AddScalarLazy(x, r.Modulus-half%r.Modulus, out)
	r.NTTLazy(out, out)
}
