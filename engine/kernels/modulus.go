package kernels

import (
	"math"
	"math/bits"
	"sync"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// Modulus runs the kernels of one path modulo one prime, in the ring of one degree.
type Modulus struct {
	Q       uint64
	lattigo *ring.SubRing
	path    *Path
	arithmetic
	transforms
	one       Factor // for reducing a whole word
	unpacking unpackingPlan

	subrings sync.Map // by degree
}

// NewModulus prepares the kernels for one of Lattigo's rings, whose degree is at least BlockWords.
func NewModulus(r *ring.SubRing, path *Path) *Modulus {
	m := &Modulus{Q: r.Modulus, lattigo: r, path: path}
	if m.arithmetic = path.chooseArithmetic(m.Q); m.twiddleKernels == nil {
		m.path = scalarPath
	}
	m.one = m.newFactorAs(path.wide.factors, 1)
	m.unpacking = planUnpacking(bits.Len64(m.Q), m.path.lanes)
	m.prepareTransforms()
	return m
}

// Subring returns the modulus for polynomials in a power of X, which have a lower degree of at least BlockWords.
//
// Each word of their transform is a run of equal words in the whole ring's.
func (m *Modulus) Subring(degree int) *Modulus {
	if degree == m.lattigo.N {
		return m
	}
	if known, isKnown := m.subrings.Load(degree); isKnown {
		return known.(*Modulus)
	}
	newTransformer, order := ring.NewNumberTheoreticTransformerStandard, 2*degree
	if m.isFolded {
		newTransformer, order = ring.NewNumberTheoreticTransformerConjugateInvariant, 4*degree
	}
	r, err := ring.NewSubRingWithCustomNTT(degree, m.Q, newTransformer, order)
	if err != nil {
		panic(err)
	}
	// In bit-reversed order, the roots of a subring come first.
	r.RootsForward, r.RootsBackward = m.lattigo.RootsForward[:order/2], m.lattigo.RootsBackward[:order/2]
	r.NInv = m.shiftLeft(m.Invert(uint64(order/2)), 64)
	made, _ := m.subrings.LoadOrStore(degree, NewModulus(r, m.path))
	return made.(*Modulus)
}

// chooseArithmetic returns the kernels for words up to a bound, or none if only scalar code takes those.
func (p *Path) chooseArithmetic(bound uint64) arithmetic {
	switch width := bits.Len64(bound); {
	case p == scalarPath || width > wideBits:
		return arithmetic{radixBits: 64}
	case width > narrowBits:
		return p.wide
	}
	return p.narrow
}

func (m *Modulus) isScalar() bool { return m.path == scalarPath }

// Mul returns x * y modulo the prime.
func (m *Modulus) Mul(x, y uint64) uint64 {
	high, low := bits.Mul64(x, y)
	return bits.Rem64(high, low, m.Q)
}

// Invert returns 1 / x modulo the prime.
func (m *Modulus) Invert(x uint64) uint64 { return ring.ModExp(x%m.Q, m.Q-2, m.Q) }

// Negate returns -x modulo the prime.
func (m *Modulus) Negate(x uint64) uint64 { return (m.Q - x%m.Q) % m.Q }

func (m *Modulus) shiftLeft(x uint64, places uint) uint64 {
	return bits.Rem64(x>>(64-places), x<<places, m.Q)
}

// Factor is a number that one Modulus is ready to multiply by.
type Factor struct{ word, quotient uint64 }

// NewFactor prepares a residue.
func (m *Modulus) NewFactor(c uint64) Factor { return m.newFactorAs(m.factors, c) }

func (m *Modulus) newFactorAs(form factorForm, c uint64) Factor {
	shoup := func(places uint) Factor {
		quotient, _ := bits.Div64(c>>(64-places), c<<places, m.Q)
		return Factor{c, quotient}
	}
	switch form {
	case asDoubles:
		return Factor{math.Float64bits(m.centre(c)), math.Float64bits(m.centre(c) / float64(m.Q))}
	case asNarrowShoup:
		return shoup(52)
	case asWideShoup:
		return shoup(64)
	case asMontgomery:
		const places = 31
		return Factor{split(m.shiftLeft(c, places), places), split(m.shiftLeft(c, places+32), places)}
	}
	return Factor{word: m.shiftLeft(c, 64)}
}

func (m *Modulus) centre(x uint64) float64 {
	if x > m.Q/2 {
		return -float64(m.Q - x)
	}
	return float64(x)
}

// Add writes x + y.
func (m *Modulus) Add(out, x, y []uint64) {
	if n := len(out); m.isScalar() {
		m.lattigo.Add(x[:n], y[:n], out)
	} else {
		m.path.words.add(first(out, n), first(x, n), first(y, n), n, m.Q)
	}
}

// Sub writes x - y.
func (m *Modulus) Sub(out, x, y []uint64) {
	if n := len(out); m.isScalar() {
		m.lattigo.Sub(x[:n], y[:n], out)
	} else {
		m.path.words.sub(first(out, n), first(x, n), first(y, n), n, m.Q)
	}
}

// AddScalar writes x plus a residue.
func (m *Modulus) AddScalar(out, x []uint64, c uint64) { m.Lift(out, x, WholeWord(m.Q), c) }

// Scale writes x * c.
func (m *Modulus) Scale(out, x []uint64, c Factor) {
	if n := len(out); m.isScalar() {
		m.lattigo.MulScalarMontgomery(x[:n], c.word, out)
	} else {
		m.scale(first(out, n), first(x, n), n, m.Q, c.word, c.quotient)
	}
}

// ScaleDifference writes (x - y) * c.
func (m *Modulus) ScaleDifference(out, x, y []uint64, c Factor) {
	if n := len(out); m.isScalar() {
		m.lattigo.SubThenMulScalarMontgomeryTwoModulus(x[:n], y[:n], c.word, out)
	} else {
		m.scaleDifference(first(out, n), first(x, n), first(y, n), n, m.Q, c.word, c.quotient)
	}
}

// Digit is some bits of a word.
type Digit struct {
	Shift int
	Mask  uint64
	Bound uint64 // the digit is less than this
}

// WholeWord returns the digit that is all of a word under a bound.
func WholeWord(bound uint64) Digit { return Digit{0, math.MaxUint64, bound} }

// Lift writes a digit of each word of x, plus a residue, modulo the prime. The digits may have up to 63 bits with the residue.
func (m *Modulus) Lift(out, x []uint64, d Digit, offset uint64) {
	switch n := len(out); {
	case m.isScalar():
		if x = extractScalar(out, x, d); d.Bound > m.Q {
			m.lattigo.Reduce(x, out)
			x = out
		}
		m.lattigo.AddScalar(x, offset, out)
	case d.Bound <= 3*m.Q:
		m.path.words.smallDigit(first(out, n), first(x, n), n, uint64(d.Shift), d.Mask, offset, m.Q)
	default:
		m.path.words.largeDigit(first(out, n), first(x, n), n, uint64(d.Shift), d.Mask, offset, m.Q, m.one.word, m.one.quotient)
	}
}
