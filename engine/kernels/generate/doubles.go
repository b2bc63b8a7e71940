package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// Adding this to a double under 2^51 in size rounds it, and leaves the integer in the low bits of the sum.
const rounder = 3 << 51

// doubles holds residues of either sign as doubles, for q under 2^50. A fused multiply-add gives a product's low part.
//
// A factor is between -q/2 and q/2, and its quotient is the double nearest to w / q.
type doubles struct {
	*instructionSet
	q, rounder  vector // in registers, since every product takes them, and AVX2 would else wait for loads
	inverse     Op
	wordQ, lift Op // q as an integer, and that less the bits of the rounder
}

func newDoubles(s *instructionSet) arithmetic {
	word, bits := s.broadcast(parameter("q")), s.broadcast(immediate(math.Float64bits(rounder)))
	a := doubles{instructionSet: s, rounder: bits, wordQ: s.keep(word), lift: s.keep(s.compute(VPSUBQ, bits, word))}
	q := a.enter(word).vector
	a.q, a.inverse = q, s.keep(s.compute(VDIVPD, q, s.broadcast(immediate(math.Float64bits(1)))))
	return a
}

func (doubles) capacity() float64 { return 4 }

// productBound is half of q for rounding x * w / q, and a quarter for the error of the quotient.
func (doubles) productBound() float64 { return 0.76 }

func (a doubles) enter(x vector) value {
	return value{a.compute(VSUBPD, a.rounder, a.compute(VPADDQ, a.rounder, x)), 1}
}

func (a doubles) leave(x value) vector {
	return a.subtractIfAtLeast(a.toWord(shrinkTo(a, x, 1)), a.wordQ)
}

// toWord returns x + q as an integer.
func (a doubles) toWord(x value) vector {
	return a.compute(VPADDQ, a.lift, a.compute(VADDPD, a.rounder, x.vector))
}

func (a doubles) add(x, y value) value {
	return value{a.compute(VADDPD, y.vector, x.vector), x.bound + y.bound}
}

func (a doubles) sub(x, y value) value {
	return value{a.compute(VSUBPD, y.vector, x.vector), x.bound + y.bound}
}

func (a doubles) shrink(x value) value {
	VFNMADD231PD(a.q, a.roundProduct(x.vector, a.inverse), x.vector)
	return value{x.vector, 0.51}
}

func (a doubles) roundProduct(x vector, factor Op) vector {
	sum := a.load(factor)
	VFMADD213PD(a.rounder, x, sum)
	return a.compute(VSUBPD, a.rounder, sum)
}

func (doubles) newTwiddle(factor, quotient func() vector) twiddle {
	return twiddle{asPart(factor), asPart(quotient)}
}

func (a doubles) multiply(x value, w twiddle) value {
	times, factor := a.roundProduct(x.vector, w[1]()), w[0]()
	high := a.compute(VMULPD, factor, x.vector)
	VFMSUB132PD(factor, high, x.vector) // what rounding took off the product
	VFNMADD231PD(a.q, times, high)
	return value{a.compute(VADDPD, x.vector, high), a.productBound()}
}

// multiplyAny multiplies two numbers under q in size, neither of them known. It overwrites the second.
func (a doubles) multiplyAny(x, y vector) value {
	high := a.compute(VMULPD, x, y)
	times := a.roundProduct(high, a.inverse)
	VFMSUB132PD(x, high, y)
	VFNMADD231PD(a.q, times, high)
	return value{a.compute(VADDPD, y, high), a.productBound()}
}
