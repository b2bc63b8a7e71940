package fhe

import (
	"math/big"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// A block of this many words stays in the fastest cache while an op makes several passes over it.
const blockWords = 1024

// evaluator computes on ciphertexts, under the keys of one client at a time.
//
// Each op writes its result to its first argument, which may be one of its operands. Of several results, only the last
// may be. Once the buffers have grown, no op allocates a ciphertext.
type evaluator struct {
	*context
	team       *team
	plaintexts *plaintexts
	passes     [2]Ciphertext // the scratch space of BootstrapTwice
	*keySet
	switcher
}

func newEvaluator(c *context, tables []Table, threads int) *evaluator {
	e := &evaluator{context: c, team: newTeam(threads, c.n), switcher: newSwitcher(c.basis)}
	e.plaintexts = newPlaintexts(c.codec, c.basis, e.team, tables)
	return e
}

// rest lets go of what only a running evaluation needs.
func (e *evaluator) rest() {
	e.team.rest()
	e.plaintexts.forgetRecent()
}

// block is some words of one residue.
type block struct {
	*ring.SubRing
	prime, start int
}

func (b block) of(p poly) []uint64 { return p[b.prime][b.start : b.start+blockWords] }

// blockwise gives out a shape, and does every block of it. Each block takes about so many passes.
func (e *evaluator) blockwise(out *Ciphertext, s shape, passes int, do func(h *hand, b block)) {
	e.reshape(out, s)
	primes, each := e.primes(s.level, s.extended), e.n/blockWords
	e.team.each(len(primes)*each, passes*len(primes)*e.n, func(h *hand, piece int) {
		prime := primes[piece/each]
		do(h, block{e.rings[prime], prime, piece % each * blockWords})
	})
}

// Add writes a + b.
func (e *evaluator) Add(out, a, b *Ciphertext) { e.combine(out, *a, b.parts[:b.degree+1], false) }

// Sub writes a - b.
func (e *evaluator) Sub(out, a, b *Ciphertext) { e.combine(out, *a, b.parts[:b.degree+1], true) }

// AddPlain writes a plus the one row of a table.
func (e *evaluator) AddPlain(out, a *Ciphertext, table *plaintextTable) {
	e.addPlain(out, *a, table, false)
}

// SubPlain writes a minus the one row of a table.
func (e *evaluator) SubPlain(out, a *Ciphertext, table *plaintextTable) {
	e.addPlain(out, *a, table, true)
}

func (e *evaluator) addPlain(out *Ciphertext, a Ciphertext, table *plaintextTable, subtract bool) {
	term := e.plaintexts.get(table, firstRow)
	if !isScalar(term[0]) {
		e.combine(out, a, term, subtract)
		return
	}
	e.blockwise(out, a.shape, 1, func(_ *hand, b block) {
		if subtract {
			b.SubScalar(b.of(a.parts[0]), term[0][b.prime][0], b.of(out.parts[0]))
		} else {
			b.AddScalar(b.of(a.parts[0]), term[0][b.prime][0], b.of(out.parts[0]))
		}
		for i := 1; i <= a.degree; i++ {
			copy(b.of(out.parts[i]), b.of(a.parts[i]))
		}
	})
}

// combine takes a part that one operand lacks for zero.
func (e *evaluator) combine(out *Ciphertext, a Ciphertext, other []poly, subtract bool) {
	e.blockwise(out, shape{max(a.degree, len(other)-1), a.level, a.extended}, 1, func(_ *hand, b block) {
		for i, part := range out.parts[:out.degree+1] {
			switch {
			case i >= len(other):
				copy(b.of(part), b.of(a.parts[i]))
			case i > a.degree && subtract:
				b.MulScalarMontgomery(b.of(other[i]), montgomery(b.SubRing, b.Modulus-1), b.of(part))
			case i > a.degree:
				copy(b.of(part), b.of(other[i]))
			case subtract:
				b.Sub(b.of(a.parts[i]), b.of(other[i]), b.of(part))
			default:
				b.Add(b.of(a.parts[i]), b.of(other[i]), b.of(part))
			}
		}
	})
}

// Mul writes a * b, whose degree is the sum of theirs.
func (e *evaluator) Mul(out, a, b *Ciphertext) {
	if e.spec.Parameters.Scheme == BFV {
		e.reshape(&e.spare, shape{2, a.level, false})
		e.MulInteger(out, &e.spare, big.NewInt(e.codec.(integers).scaledProduct(e.basis, a, b, &e.spare)))
		return
	}
	x, y := *a, *b
	if x.degree > y.degree {
		x, y = y, x
	}
	e.blockwise(out, shape{x.degree + y.degree, x.level, false}, 6, func(h *hand, b block) {
		// Lattigo keeps a BGV message divided by T, so a product needs T once more.
		factor := montgomery(b.SubRing, montgomery(b.SubRing, max(e.spec.Parameters.PlainModulus, 1)))
		for i := range x.degree + 1 {
			b.MulScalarMontgomery(b.of(x.parts[i]), factor, h[i])
		}
		// From the top down, no part of y is overwritten before its last use.
		for k := out.degree; k >= 0; k-- {
			first := max(k-y.degree, 0)
			b.MulCoeffsMontgomery(b.of(y.parts[k-first]), h[first], b.of(out.parts[k]))
			for i := first + 1; i <= min(k, x.degree); i++ {
				b.MulCoeffsMontgomeryThenAdd(b.of(y.parts[k-i]), h[i], b.of(out.parts[k]))
			}
		}
	})
}

// MulInteger writes a * amount.
func (e *evaluator) MulInteger(out, a *Ciphertext, amount *big.Int) {
	e.MulResidues(out, a, e.residues(amount))
}

// MulResidues writes a times an integer that is given modulo each prime, in Montgomery form.
func (e *evaluator) MulResidues(out, a *Ciphertext, factors []uint64) {
	e.blockwise(out, a.shape, 2, func(_ *hand, b block) {
		for i := range a.degree + 1 {
			b.MulScalarMontgomery(b.of(a.parts[i]), factors[b.prime], b.of(out.parts[i]))
		}
	})
}

// Dot writes the sum of inputs[k] times row rows[k] of a table.
func (e *evaluator) Dot(out *Ciphertext, table *plaintextTable, rows []int, inputs []*Ciphertext) {
	weights := e.plaintexts.get(table, rows)
	e.blockwise(out, inputs[0].shape, 2*len(rows), func(h *hand, b block) {
		sums := [2]sum{{b.SubRing, h[0][:blockWords], 0}, {b.SubRing, h[1][:blockWords], 0}}
		for k, input := range inputs {
			for i := range sums {
				if isScalar(weights[k]) {
					sums[i].addMultiple(weights[k][b.prime][0], b.of(input.parts[i]))
				} else {
					sums[i].addProduct(b.of(weights[k]), b.of(input.parts[i]))
				}
			}
		}
		for i := range sums {
			sums[i].reduceTo(b.of(out.parts[i]))
		}
	})
}

// Rescale divides a by its last prime. In BGV that prime is 1 modulo T, so the message stays as it is.
func (e *evaluator) Rescale(out, a *Ciphertext) {
	level := a.level
	e.reshape(out, shape{1, level - 1, false})
	e.divide(out.parts[:2], a.parts[:2], level, level-1)
}

// DropLevel writes a without the primes above a level.
func (e *evaluator) DropLevel(out, a *Ciphertext, level int) {
	if out == a {
		out.level = level
		return
	}
	e.combine(out, Ciphertext{a.parts, shape{a.degree, level, a.extended}}, nil, false)
}

// residues gives a number modulo each prime, in Montgomery form.
func (b *basis) residues(number *big.Int) []uint64 {
	residues := make([]uint64, len(b.rings))
	for prime, r := range b.rings {
		residues[prime] = montgomery(r, new(big.Int).Mod(number, new(big.Int).SetUint64(r.Modulus)).Uint64())
	}
	return residues
}

func montgomery(r *ring.SubRing, x uint64) uint64 {
	return ring.MForm(x%r.Modulus, r.Modulus, r.BRedConstant)
}
