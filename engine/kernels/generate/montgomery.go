package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const montgomeryBits = 31

// montgomery multiplies a word under 2^63 in products of 32 bits, for q under 2^60. AVX2 has no wider product.
//
// A twiddle has a factor for each half of the word: w times 2^31, and w times 2^63. Each has its low 31 bits in its own
// low half. The sum of the two products is short, so one step of Montgomery's method reduces it.
type montgomery struct {
	words
	qLow, qHigh, minusInverse, mask Op
}

func newMontgomery(s *instructionSet) arithmetic {
	// Each of Newton's steps doubles the bits of -1 / q that are right, from 3.
	q, minusInverse := parameter("q"), parameter("q")
	NEGQ(minusInverse)
	for range 4 {
		step := duplicate(q)
		IMULQ(minusInverse, step)
		ADDQ(U8(2), step)
		IMULQ(step, minusInverse)
	}
	mask, word := s.broadcast(immediate(1<<montgomeryBits-1)), s.broadcast(q)
	return montgomery{newWords(s, 8), s.keep(s.and(word, mask)), s.keep(s.shiftRight(word, montgomeryBits)), s.constant(minusInverse), s.keep(mask)}
}

func (montgomery) capacity() float64     { return 8 }
func (montgomery) productBound() float64 { return 4 }

func (a montgomery) newTwiddle(forLow, forHigh func() vector) twiddle {
	upper := func(load func() vector) func() Op { return func() Op { return a.shiftRight(load(), 32) } }
	return twiddle{asPart(forLow), upper(forLow), asPart(forHigh), upper(forHigh)}
}

func (a montgomery) multiply(x value, w twiddle) value {
	add := func(x, y vector) vector { return a.compute(VPADDQ, y, x) }
	upper := a.shiftRight(x.vector, 32)
	low := add(a.compute(VPMULUDQ, w[0](), x.vector), a.compute(VPMULUDQ, w[2](), upper))
	high := add(a.compute(VPMULUDQ, w[1](), x.vector), a.compute(VPMULUDQ, w[3](), upper))
	times := a.and(a.compute(VPMULUDQ, a.minusInverse, low), a.mask)
	carry := a.shiftRight(add(low, a.compute(VPMULUDQ, a.qLow, times)), montgomeryBits)
	return value{add(add(high, a.compute(VPMULUDQ, a.qHigh, times)), carry), a.productBound()}
}
