package kernels

import (
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// cachedWords is the length of a subtree that stays in the fastest cache with its twiddles.
const cachedWords = 2048

// transforms holds what the number-theoretic transforms need. Most programs use few primes in each direction, so the
// twiddles are made at their first use.
//
// A transform is a binary tree, numbered as a heap. A node crosses the two halves of its words, by its own twiddle. A
// pass does one level of some subtrees, or two. A leaf is a subtree of two vectors, which stays in registers.
type transforms struct {
	passes           []pass // in the forward order
	forward, inverse func() *twiddles
	// The conjugate-invariant ring takes half of a transform of twice its degree, after folding the other half in.
	isFolded bool
	nInverse uint64
}

// pass is one call of a kernel, on the subtrees that lie side by side from a node.
type pass struct {
	radix        int // or 0 for leaves
	node, stride int
	start, words int
}

type twiddles struct {
	nodes, leaves []uint64
	root          uint64 // of node 1, as a residue
	fold          Factor
}

func (m *Modulus) prepareTransforms() {
	r := m.lattigo
	m.isFolded, m.nInverse = r.NthRoot == 4*uint64(r.N), ring.IMForm(r.NInv, m.Q, r.MRedConstant)
	if !m.isScalar() {
		m.planPasses(1, 0, r.N)
		m.forward = sync.OnceValue(func() *twiddles { return m.makeTwiddles(r.RootsForward) })
		m.inverse = sync.OnceValue(func() *twiddles { return m.makeTwiddles(r.RootsBackward) })
	}
}

// planPasses goes depth first until a subtree fits the cache, and then level by level.
func (m *Modulus) planPasses(node, start, words int) {
	for size, leaf := words, 2*m.path.lanes; size > leaf; {
		radix := 4
		if levels := bits.Len(uint(size/leaf)) - 1; levels%2 == 1 && node > 1 {
			radix = 2
		}
		size /= radix
		m.passes = append(m.passes, pass{radix, node, size, start, words})
		if node *= radix; words > cachedWords {
			for child := range radix {
				m.planPasses(node+child, start+child*size, size)
			}
			return
		}
	}
	m.passes = append(m.passes, pass{start: start, words: words})
}

// makeTwiddles lays Lattigo's roots out as the kernels read them.
func (m *Modulus) makeTwiddles(roots []uint64) *twiddles {
	residue := func(index int) uint64 { return ring.IMForm(roots[index], m.Q, m.lattigo.MRedConstant) }
	ofNode := func(node int) uint64 {
		if m.isFolded {
			node += 1 << (bits.Len(uint(node)) - 1)
		}
		return residue(node)
	}
	leaf := 2 * m.path.lanes
	count := m.lattigo.N / leaf
	t := &twiddles{make([]uint64, 2*count), make([]uint64, 2*count*leaf), ofNode(1), m.NewFactor(residue(1))}
	for node := 1; node < count; node++ {
		w := m.NewFactor(ofNode(node))
		t.nodes[2*node], t.nodes[2*node+1] = w.word, w.quotient
	}
	for number := range count {
		table := t.leaves[2*number*leaf:]
		for width := 1; width < leaf; width *= 2 {
			for i := range width {
				w := m.NewFactor(ofNode((count+number)*width + i))
				table[width+i], table[leaf+width+i] = w.word, w.quotient
			}
		}
	}
	return t
}

// Transform writes the number-theoretic transform of x, in Lattigo's order.
func (m *Modulus) Transform(out, x []uint64) { m.transform(out, x, false) }

// TransformToOperand is Transform and then ToOperand.
func (m *Modulus) TransformToOperand(out, x []uint64) { m.transform(out, x, true) }

func (m *Modulus) transform(out, x []uint64, toOperand bool) {
	n := m.lattigo.N
	if m.isScalar() {
		m.transformScalar(out, x, toOperand)
		return
	}
	if t, to, from := m.forward(), first(out, n), first(x, n); m.isFolded {
		m.fold(to, from, n, m.Q, t.fold.word, t.fold.quotient)
		if out[0] = x[0]; m.factors == asDoubles {
			out[0] = math.Float64bits(float64(out[0]))
		}
	} else {
		m.forwardFirst(to, from, &t.nodes[0], 1, n, n/4, m.Q)
	}
	m.finishTransform(out, toOperand)
}

// TransformDigit transforms a digit of each word of x, less a half of its bound, to residues or else to an operand.
func (m *Modulus) TransformDigit(out, x []uint64, d Digit, half uint64, toOperand bool) {
	n := m.lattigo.N
	if m.isScalar() {
		m.transformDigitScalar(out, x, d, half, toOperand)
		return
	}
	// Doubles take a digit of up to 2.4 moduli as it is, which is the generator's digitBound, if it fits their rounder.
	if m.factors != asDoubles || d.Bound > 1<<51 || max(half, d.Bound-half) > m.Q*12/5 {
		m.Lift(out[:n], x, d, m.Negate(half))
		m.transform(out, out, toOperand)
		return
	}
	if t, to, from, shift := m.forward(), first(out, n), first(x, n), uint64(d.Shift); m.isFolded {
		m.dots.foldDigit(to, from, n, m.Q, t.fold.word, t.fold.quotient, shift, d.Mask, half)
		out[0] = math.Float64bits(float64(int64(x[0]>>shift&d.Mask - half)))
	} else {
		m.dots.forwardDigit(to, from, &t.nodes[0], 1, n, n/4, m.Q, shift, d.Mask, half)
	}
	m.finishTransform(out, toOperand)
}

// finishTransform goes on from the fold, or else from the first pass.
func (m *Modulus) finishTransform(out []uint64, toOperand bool) {
	t, leaves, passes := m.forward(), m.forwardLeaves, m.passes
	if toOperand && m.factors == asDoubles {
		leaves = m.dots.leavesToOperands
	}
	if !m.isFolded {
		passes = passes[1:]
	}
	for _, p := range passes {
		p.run(out, out, t, m.Q, m.forward4, m.forward2, leaves)
	}
}

// run calls the kernel for the pass's radix. Leaves read x, and the others work in place.
func (p pass) run(out, x []uint64, t *twiddles, q uint64, radix4, radix2 passKernel, leaves leafKernel) {
	switch words := &out[p.start]; p.radix {
	case 4:
		radix4(words, words, &t.nodes[0], p.node, p.words, p.stride, q)
	case 2:
		radix2(words, words, &t.nodes[0], p.node, p.words, p.stride, q)
	default:
		leaves(words, &x[p.start], &t.leaves[2*p.start], p.words, q)
	}
}

// InverseTransform writes the coefficients whose transform is x, times a residue.
func (m *Modulus) InverseTransform(out, x []uint64, times uint64) {
	n := m.lattigo.N
	if m.isScalar() {
		if m.lattigo.INTT(x[:n], out[:n]); times != 1 {
			m.Scale(out[:n], out, m.NewFactor(times))
		}
		return
	}
	t, to, x := m.inverse(), first(out, n), x[:n]
	for _, p := range slices.Backward(m.passes[1:]) {
		p.run(out, x, t, m.Q, m.inverse4, m.inverse2, m.inverseLeaves)
	}
	times = m.Mul(times, m.nInverse)
	c, cw := m.NewFactor(times), m.NewFactor(m.Mul(times, t.root))
	m.inverseLast(to, to, &t.nodes[0], 1, n, n/4, m.Q, c.word, c.quotient, cw.word, cw.quotient)
	if m.isFolded {
		m.unfold(to, to, n, m.Q, t.fold.word, t.fold.quotient)
		out[0] = 2 * out[0] % m.Q
	}
}
