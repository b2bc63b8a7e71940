package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// words adds and subtracts residues as unsigned integers.
type words struct {
	*instructionSet
	multiples map[float64]Op // of q, by powers of two
}

func newWords(s *instructionSet, capacity float64) words {
	w, multiple := words{s, map[float64]Op{}}, parameter("q")
	for times := 1.0; times < capacity; times *= 2 {
		w.multiples[times] = s.constant(multiple)
		ADDQ(multiple, multiple)
	}
	return w
}

func roundUpToPowerOfTwo(bound float64) float64 { return math.Exp2(math.Ceil(math.Log2(bound))) }

func (w words) enter(x vector) value { return value{x, 1} }

func (w words) leave(x value) vector {
	for x.bound > 1 {
		x = w.shrink(x)
	}
	return x.vector
}

func (w words) add(x, y value) value {
	return value{w.compute(VPADDQ, y.vector, x.vector), x.bound + y.bound}
}

func (w words) sub(x, y value) value {
	lift := roundUpToPowerOfTwo(y.bound)
	return value{w.compute(VPSUBQ, y.vector, w.compute(VPADDQ, w.multiples[lift], x.vector)), x.bound + lift}
}

func (w words) shrink(x value) value {
	half := roundUpToPowerOfTwo(x.bound) / 2
	return value{w.subtractIfAtLeast(x.vector, w.multiples[half]), half}
}

// narrowShoup multiplies by Shoup's method in IFMA's 52 bits, for q under 2^50. A quotient is floor(2^52 w / q).
type narrowShoup struct {
	words
	minusQ, mask Op
}

func newNarrowShoup(s *instructionSet) arithmetic {
	return narrowShoup{newWords(s, 4), negateModulus(s), s.constant(immediate(1<<52 - 1))}
}

func negateModulus(s *instructionSet) vector {
	q := parameter("q")
	NEGQ(q)
	return s.broadcast(q)
}

func (narrowShoup) capacity() float64     { return 4 }
func (narrowShoup) productBound() float64 { return 2 }

func (narrowShoup) newTwiddle(factor, quotient func() vector) twiddle {
	return twiddle{asPart(factor), asPart(quotient)}
}

func (a narrowShoup) multiply(x value, w twiddle) value {
	times := a.zero()
	VPMADD52HUQ(w[1](), x.vector, times)
	product := a.zero()
	VPMADD52LUQ(w[0](), x.vector, product)
	VPMADD52LUQ(a.minusQ, times, product)
	return value{a.and(product, a.mask), a.productBound()}
}

// wideShoup multiplies any word by Shoup's method in 64 bits, for q under 2^60. A quotient is floor(2^64 w / q).
//
// No instruction gives the high word of a product, so it is estimated from parts. That leaves up to 3q more.
type wideShoup struct {
	words
	minusQ Op
}

func newWideShoup(s *instructionSet) arithmetic {
	return wideShoup{newWords(s, 16), negateModulus(s)}
}

func (wideShoup) capacity() float64     { return 16 }
func (wideShoup) productBound() float64 { return 4 }

func (a wideShoup) newTwiddle(factor, quotient func() vector) twiddle {
	return twiddle{asPart(factor), asPart(quotient), func() Op { return a.shiftRight(quotient(), 32) }}
}

func (a wideShoup) multiply(x value, w twiddle) value {
	high, quotientHigh := a.shiftRight(x.vector, 32), w[2]()
	times := a.shiftRight(a.compute(VPMULUDQ, quotientHigh, x.vector), 32)
	VPADDQ(a.compute(VPMULUDQ, quotientHigh, high), times, times)
	VPADDQ(a.shiftRight(a.compute(VPMULUDQ, w[1](), high), 32), times, times)
	return a.takeRemainder(x, w, times)
}

// takeRemainder returns x * w - times * q. On some processors VPMULLQ waits for its destination, so that is a source.
func (a wideShoup) takeRemainder(x value, w twiddle, times vector) value {
	VPMULLQ(w[0](), x.vector, x.vector)
	VPMULLQ(a.minusQ, times, times)
	return value{a.compute(VPADDQ, times, x.vector), a.productBound()}
}

// wideShoupWithIFMA estimates the high word in half as many instructions, from parts of 52 and 12 bits.
type wideShoupWithIFMA struct{ wideShoup }

func newWideShoupWithIFMA(s *instructionSet) arithmetic {
	return wideShoupWithIFMA{newWideShoup(s).(wideShoup)}
}

func (a wideShoupWithIFMA) newTwiddle(factor, quotient func() vector) twiddle {
	high := func() Op { return a.shiftRight(quotient(), 12) }
	low := func() Op { return a.compute(VPSLLQ, U8(40), quotient()) } // IFMA ignores the top 12 bits
	return twiddle{asPart(factor), high, low}
}

func (a wideShoupWithIFMA) multiply(x value, w twiddle) value {
	top, quotientHigh := a.shiftRight(x.vector, 52), w[1]()
	times := a.load(top)
	VPMULLQ(quotientHigh, times, times)
	VPMADD52HUQ(quotientHigh, x.vector, times)
	VPMADD52HUQ(w[2](), top, times)
	return a.takeRemainder(x, w, times)
}
