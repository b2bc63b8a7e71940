package fhe

import (
	"math/big"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// blockWords is the length of a block, which stays in the fastest cache while an op makes several passes over it.
const blockWords = 1024

// evaluator computes on ciphertexts, under the keys of one client at a time.
//
// Each op writes its result to its first argument, which may be one of its operands. Of several results, only the last
// may be. Once the buffers have grown, no op allocates a ciphertext.
type evaluator struct {
	*context
	pool         *threadPool
	plaintexts   *plaintextCache
	twiceScratch [2]Ciphertext // the scratch space of BootstrapTwice
	*keySet
	keySwitcher
}

func newEvaluator(c *context, tables []Table, threads int) *evaluator {
	e := &evaluator{context: c, pool: newThreadPool(threads, c.n), keySwitcher: newKeySwitcher(c.basis)}
	e.plaintexts = newPlaintextCache(c.codec, c.basis, e.pool, tables)
	return e
}

// release lets go of what only a running evaluation needs.
func (e *evaluator) release() {
	e.pool.stopHelpers()
	e.plaintexts.forgetRecent()
}

// block is some words of one residue.
type block struct {
	*ring.SubRing
	prime, start int
}

func (b block) slice(p poly) []uint64 { return p[b.prime][b.start : b.start+blockWords] }

// forEachBlock reshapes out, and calls a function for each of its blocks. A call makes about so many passes.
func (e *evaluator) forEachBlock(out *Ciphertext, s shape, passes int, do func(scratch *threadScratch, b block)) {
	e.reshape(out, s)
	primes, blocks := e.listPrimes(s.level, s.extended), e.n/blockWords
	e.pool.forEach(len(primes)*blocks, passes*len(primes)*e.n, func(scratch *threadScratch, piece int) {
		prime := primes[piece/blocks]
		do(scratch, block{e.rings[prime], prime, piece % blocks * blockWords})
	})
}

// Add writes a + b.
func (e *evaluator) Add(out, a, b *Ciphertext) { e.addOrSub(out, *a, b.parts[:b.degree+1], false) }

// Sub writes a - b.
func (e *evaluator) Sub(out, a, b *Ciphertext) { e.addOrSub(out, *a, b.parts[:b.degree+1], true) }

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
		e.addOrSub(out, a, term, subtract)
		return
	}
	e.forEachBlock(out, a.shape, 1, func(_ *threadScratch, b block) {
		if subtract {
			b.SubScalar(b.slice(a.parts[0]), term[0][b.prime][0], b.slice(out.parts[0]))
		} else {
			b.AddScalar(b.slice(a.parts[0]), term[0][b.prime][0], b.slice(out.parts[0]))
		}
		for i := 1; i <= a.degree; i++ {
			copy(b.slice(out.parts[i]), b.slice(a.parts[i]))
		}
	})
}

// addOrSub writes a plus or minus other parts. A part that one operand lacks counts as zero.
func (e *evaluator) addOrSub(out *Ciphertext, a Ciphertext, other []poly, subtract bool) {
	e.forEachBlock(out, shape{max(a.degree, len(other)-1), a.level, a.extended}, 1, func(_ *threadScratch, b block) {
		for i, part := range out.parts[:out.degree+1] {
			switch {
			case i >= len(other):
				copy(b.slice(part), b.slice(a.parts[i]))
			case i > a.degree && subtract:
				b.MulScalarMontgomery(b.slice(other[i]), toMontgomery(b.SubRing, b.Modulus-1), b.slice(part))
			case i > a.degree:
				copy(b.slice(part), b.slice(other[i]))
			case subtract:
				b.Sub(b.slice(a.parts[i]), b.slice(other[i]), b.slice(part))
			default:
				b.Add(b.slice(a.parts[i]), b.slice(other[i]), b.slice(part))
			}
		}
	})
}

// Mul writes a * b, whose degree is the sum of theirs.
func (e *evaluator) Mul(out, a, b *Ciphertext) {
	if e.spec.Parameters.Scheme == BFV {
		e.reshape(&e.spare, shape{2, a.level, false})
		e.MulInteger(out, &e.spare, big.NewInt(e.codec.(integerCodec).mulScaleInvariant(e.basis, a, b, &e.spare)))
		return
	}
	x, y := *a, *b
	if x.degree > y.degree {
		x, y = y, x
	}
	e.forEachBlock(out, shape{x.degree + y.degree, x.level, false}, 6, func(scratch *threadScratch, b block) {
		// Lattigo keeps a BGV message divided by T, so a product needs T once more.
		factor := toMontgomery(b.SubRing, toMontgomery(b.SubRing, max(e.spec.Parameters.PlainModulus, 1)))
		for i := range x.degree + 1 {
			b.MulScalarMontgomery(b.slice(x.parts[i]), factor, scratch[i])
		}
		// From the top down, no part of y is overwritten before its last use.
		for k := out.degree; k >= 0; k-- {
			first := max(k-y.degree, 0)
			b.MulCoeffsMontgomery(b.slice(y.parts[k-first]), scratch[first], b.slice(out.parts[k]))
			for i := first + 1; i <= min(k, x.degree); i++ {
				b.MulCoeffsMontgomeryThenAdd(b.slice(y.parts[k-i]), scratch[i], b.slice(out.parts[k]))
			}
		}
	})
}

// MulInteger writes a * amount.
func (e *evaluator) MulInteger(out, a *Ciphertext, amount *big.Int) {
	e.MulResidues(out, a, e.computeResidues(amount))
}

// MulResidues writes a times an integer that is given modulo each prime, in Montgomery form.
func (e *evaluator) MulResidues(out, a *Ciphertext, factors []uint64) {
	e.forEachBlock(out, a.shape, 2, func(_ *threadScratch, b block) {
		for i := range a.degree + 1 {
			b.MulScalarMontgomery(b.slice(a.parts[i]), factors[b.prime], b.slice(out.parts[i]))
		}
	})
}

// Dot writes the sum of inputs[k] times row rows[k] of a table.
func (e *evaluator) Dot(out *Ciphertext, table *plaintextTable, rows []int, inputs []*Ciphertext) {
	weights := e.plaintexts.get(table, rows)
	e.forEachBlock(out, inputs[0].shape, 2*len(rows), func(scratch *threadScratch, b block) {
		sums := [2]lazySum{{b.SubRing, scratch[0][:blockWords], 0}, {b.SubRing, scratch[1][:blockWords], 0}}
		for k, input := range inputs {
			for i := range sums {
				if isScalar(weights[k]) {
					sums[i].addMultiple(weights[k][b.prime][0], b.slice(input.parts[i]))
				} else {
					sums[i].addProduct(b.slice(weights[k]), b.slice(input.parts[i]))
				}
			}
		}
		for i := range sums {
			sums[i].reduceTo(b.slice(out.parts[i]))
		}
	})
}

// Rescale divides a by its last prime. In BGV that prime is 1 modulo T, so the message stays as it is.
func (e *evaluator) Rescale(out, a *Ciphertext) {
	level := a.level
	e.reshape(out, shape{1, level - 1, false})
	e.modDown(out.parts[:2], a.parts[:2], level, level-1)
}

// DropLevel writes a without the primes above a level.
func (e *evaluator) DropLevel(out, a *Ciphertext, level int) {
	if out == a {
		out.level = level
		return
	}
	e.addOrSub(out, Ciphertext{a.parts, shape{a.degree, level, a.extended}}, nil, false)
}

// computeResidues returns a number modulo each prime, in Montgomery form.
func (b *basis) computeResidues(number *big.Int) []uint64 {
	residues := make([]uint64, len(b.rings))
	for prime, r := range b.rings {
		residues[prime] = toMontgomery(r, new(big.Int).Mod(number, new(big.Int).SetUint64(r.Modulus)).Uint64())
	}
	return residues
}

func toMontgomery(r *ring.SubRing, x uint64) uint64 {
	return ring.MForm(x%r.Modulus, r.Modulus, r.BRedConstant)
}
