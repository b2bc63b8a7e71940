package fhe

import (
	"slotwise/engine/kernels"
	"slotwise/engine/threads"
)

// transformPasses is about how many passes over its words take as long as a number-theoretic transform.
const transformPasses = 10

// evaluator computes on the ciphertexts of one basis, from one thread. Other threads may take pieces of an op.
//
// An op either returns a new ciphertext, or writes to its first argument, which is new or is one of its operands.
type evaluator struct {
	*basis
	*arena
	thread *threads.Thread
}

// in returns the evaluator for another basis of the same degree.
func (e evaluator) in(b *basis) evaluator { return evaluator{b, e.arena, e.thread} }

func (e evaluator) ownScratch() *scratch { return &e.scratch[e.thread.Number()] }

// forEach calls a function for each piece, on any thread. A piece takes about so many passes over a residue.
func (e evaluator) forEach(pieces, passes int, do func(e evaluator, piece int)) {
	e.thread.ForEach(pieces, passes*e.n, func(t *threads.Thread, piece int) { do(evaluator{e.basis, e.arena, t}, piece) })
}

// block is some words of one residue.
type block struct {
	*kernels.Modulus
	prime, start int
}

func (b block) of(p poly) []uint64 { return b.in(p[b.prime]) }

func (b block) in(residue []uint64) []uint64 { return residue[b.start : b.start+blockWords] }

// forEachBlock calls a function for each block of some primes, on any thread. A call makes about so many passes.
func (e evaluator) forEachBlock(primes []int, passes int, do func(s *scratch, b block)) {
	words := e.n
	for words > blockWords && words*passes > 16*blockWords {
		words /= 2
	}
	shares := e.n / words
	e.thread.ForEach(len(primes)*shares, passes*words, func(t *threads.Thread, piece int) {
		prime, first := primes[piece/shares], piece%shares*words
		for start := first; start < first+words; start += blockWords {
			do(&e.scratch[t.Number()], block{e.moduli[prime], prime, start})
		}
	})
}

// grow returns p with residues for some primes.
func (e evaluator) grow(p poly, primes []int) poly {
	if missing := len(e.moduli) - len(p); missing > 0 {
		p = append(p, make(poly, missing)...)
	}
	e.borrow(p, primes)
	return p
}

// reshape makes room in c and leaves its words as they are, since it may be an operand. It returns its primes.
func (e evaluator) reshape(c *Ciphertext, s shape) []int {
	primes := e.listPrimes(s.level, s.extended)
	for part := range s.degree + 1 {
		c.parts[part] = e.grow(c.parts[part], primes)
	}
	c.shape = s
	return primes
}

func (e evaluator) newCiphertext(s shape) *Ciphertext {
	c := new(Ciphertext)
	e.reshape(c, s)
	return c
}

// Add writes a + b.
func (e evaluator) Add(out, a, b *Ciphertext) { e.addOrSub(out, *a, b.parts[:b.degree+1], false) }

// Sub writes a - b.
func (e evaluator) Sub(out, a, b *Ciphertext) { e.addOrSub(out, *a, b.parts[:b.degree+1], true) }

// addOrSub writes a plus or minus other parts. A part that one operand lacks counts as zero.
func (e evaluator) addOrSub(out *Ciphertext, a Ciphertext, other []poly, subtract bool) {
	primes := e.reshape(out, shape{max(a.degree, len(other)-1), a.level, a.extended})
	e.forEachBlock(primes, out.degree+1, func(_ *scratch, b block) {
		for i, part := range out.parts[:out.degree+1] {
			switch {
			case i >= len(other):
				copy(b.of(part), b.of(a.parts[i]))
			case i > a.degree && subtract:
				b.Scale(b.of(part), b.of(other[i]), b.NewFactor(b.Q-1))
			case i > a.degree:
				copy(b.of(part), b.of(other[i]))
			case isScalar(other[i]) && subtract:
				b.AddScalar(b.of(part), b.of(a.parts[i]), b.Negate(other[i][b.prime][0]))
			case isScalar(other[i]):
				b.AddScalar(b.of(part), b.of(a.parts[i]), other[i][b.prime][0])
			case subtract:
				b.Sub(b.of(part), b.of(a.parts[i]), b.of(other[i]))
			default:
				b.Add(b.of(part), b.of(a.parts[i]), b.of(other[i]))
			}
		}
	})
}

// Mul writes a * b times a small integer. Its degree is the sum of theirs.
func (e evaluator) Mul(out, a, b *Ciphertext, times uint64) {
	x, y := *a, *b
	if x.degree > y.degree {
		x, y = y, x
	}
	e.forEachBlock(e.reshape(out, shape{x.degree + y.degree, x.level, false}), 12, func(s *scratch, b block) {
		residues, _ := s.takeTerms(3 * (maxDegree + 1))
		list := func(c *Ciphertext) (parts [][]uint64) {
			parts, residues = residues[:c.degree+1], residues[c.degree+1:]
			for i := range parts {
				parts[i] = c.parts[i][b.prime]
			}
			return parts
		}
		b.Tensor(list(out), list(&x), list(&y), s.takeBlocks(x.degree+1), times, b.start)
	})
}

// MulInteger writes a times an integer that is given modulo each prime.
func (e evaluator) MulInteger(out, a *Ciphertext, factors []kernels.Factor) {
	e.forEachBlock(e.reshape(out, a.shape), 2*(a.degree+1), func(_ *scratch, b block) {
		for i := range a.degree + 1 {
			b.Scale(b.of(out.parts[i]), b.of(a.parts[i]), factors[b.prime])
		}
	})
}

// products is a sum, and inputs to add to it, each times its weight. A new sum counts as zero.
type products struct {
	sum     *Ciphertext // must not be an input
	inputs  []*Ciphertext
	weights []poly
}

// AddProducts adds to some sums of one shape. Any inputs that they share stay in the cache from one to the next.
func (e evaluator) AddProducts(sums ...products) {
	isNew, terms := make([]bool, len(sums)), 0
	for number, each := range sums {
		if isNew[number], terms = each.sum.parts[0] == nil, terms+len(each.inputs); isNew[number] {
			e.reshape(each.sum, each.inputs[0].shape)
		}
	}
	e.forEachBlock(e.listPrimes(sums[0].sum.level, sums[0].sum.extended), 4*terms, func(s *scratch, b block) {
		for number, each := range sums {
			each.addBlock(s, b, isNew[number])
		}
	})
}

func (p products) addBlock(s *scratch, b block, isNew bool) {
	xs, weights := s.takeTerms(len(p.inputs))
	for i, part := range p.sum.parts[:2] {
		for k, input := range p.inputs {
			xs[k], weights[k] = input.parts[i][b.prime], p.weights[k][b.prime]
		}
		b.Dot(b.of(part), unless(isNew, b.of(part)), xs, weights, b.start)
	}
}

// unless returns some items, or nil if a condition holds.
func unless[Item any](condition bool, items []Item) []Item {
	if condition {
		return nil
	}
	return items
}

// Rescale divides a by its last prime. In BGV that prime is 1 modulo T, so the message stays as it is.
//
// An extended ciphertext is divided by P at the same time.
func (e evaluator) Rescale(out, a *Ciphertext) {
	e.modDown(out, a, e.listPrimes(a.level, a.extended)[a.level:], a.level-1)
}

// DropLevel writes a without the primes above a level.
func (e evaluator) DropLevel(out, a *Ciphertext, level int) {
	if out != a {
		e.addOrSub(out, *a.atLevel(level), nil, false)
		return
	}
	for _, part := range out.parts[:out.degree+1] {
		e.giveBack(part[level+1 : out.level+1])
	}
	out.level = level
}
