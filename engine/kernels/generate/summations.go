package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const (
	mostTerms    = 8 // of one call, as in kernels/dot.go
	mostCombined = 7
	mostShort    = 3
	limbBits     = 30
)

// summation adds up products without reducing them, and then reduces once.
//
// Making one reads the kernel's parameters `q` and `minusInverse`, which is -1 / q modulo 2^64.
type summation interface {
	// start returns the accumulators of a sum.
	start(offset Op) []vector
	addProduct(sum []vector, x Op, weight vector)
	// addMultiples adds prepared words, one to each sum, times the one weight that is in memory.
	addMultiples(sums [][]vector, xs []Mem, weight Mem)
	// reduce returns the sum over the radix.
	reduce(sum []vector) value
	wordsOf() words
}

func (w words) wordsOf() words { return w }

// addEachProduct is addMultiples for a summation whose weight is one word.
func addEachProduct(s *instructionSet, add func(sum []vector, x Op, weight vector), sums [][]vector, xs []Mem, weight Mem) {
	repeated := s.loadRepeated(weight, 1)
	for i, sum := range sums {
		add(sum, s.load(xs[i]), repeated)
	}
}

// sum52 takes words under 2^50 whole, with IFMA. It reduces by Montgomery's method, with a radix of 2^52.
type sum52 struct {
	words
	minusInverse Op
}

func newSum52(s *instructionSet) summation {
	return sum52{newWords(s, 4), s.constant(parameter("minusInverse"))}
}

func (a sum52) start(offset Op) []vector { return []vector{a.load(offset), a.zero()} }

func (a sum52) addProduct(sum []vector, x Op, weight vector) {
	if IsMem(x) {
		x = a.load(x)
	}
	VPMADD52LUQ(x, weight, sum[0])
	VPMADD52HUQ(x, weight, sum[1])
}

func (a sum52) addMultiples(sums [][]vector, xs []Mem, weight Mem) {
	addEachProduct(a.instructionSet, a.addProduct, sums, xs, weight)
}

func (a sum52) reduce(sum []vector) value {
	times := a.zero()
	VPMADD52LUQ(a.minusInverse, sum[0], times)
	a.addProduct(sum, a.multiples[1], times)
	return value{a.compute(VPADDQ, a.shiftRight(sum[0], 52), sum[1]), mostTerms/4 + 1}
}

// sum30 takes words under 2^60 as two limbs of 30 bits, so a word holds 16 products of limbs. Its radix is 2^60.
//
// A weight is split: it has a limb in each half of its word. A product reads only the low half of each operand.
type sum30 struct {
	words
	minusInverse, mask, qLow, qHigh Op
}

func newSum30(s *instructionSet) summation {
	a := sum30{words: newWords(s, 16), minusInverse: s.constant(parameter("minusInverse")), mask: s.constant(immediate(1<<limbBits - 1))}
	q := a.splitWord(s.broadcast(parameter("q")))
	a.qLow, a.qHigh = s.keep(q[0]), s.keep(q[1])
	return a
}

func (a sum30) start(offset Op) []vector { return []vector{a.load(offset), a.zero(), a.zero()} }

func (a sum30) splitWord(x vector) []vector {
	return []vector{a.and(x, a.mask), a.shiftRight(x, limbBits)}
}

func (a sum30) addTo(sum, term vector) { VPADDQ(term, sum, sum) }

// addProduct loads x once for each limb, which spares a register.
func (a sum30) addProduct(sum []vector, x Op, weight vector) {
	limbs := []vector{weight, a.shiftRight(weight, 32)}
	a.addMultiple(sum, a.and(a.load(x), a.mask), limbs)
	a.addMultiple(sum[1:], a.shiftRight(a.load(x), limbBits), limbs)
}

func (a sum30) addMultiple(sum []vector, limb vector, weight []vector) {
	for i := range weight {
		a.addTo(sum[i], a.compute(VPMULUDQ, limb, weight[i]))
	}
}

// dropLimb adds the multiple of q that clears the low limb of a sum, and carries the rest of that into the next.
func (a sum30) dropLimb(low, next vector) {
	times := a.and(a.compute(VPMULUDQ, a.minusInverse, low), a.mask)
	a.addTo(low, a.compute(VPMULUDQ, a.qLow, times))
	a.addTo(next, a.compute(VPMULUDQ, a.qHigh, times))
	a.addTo(next, a.shiftRight(low, limbBits))
}

func (a sum30) reduce(sum []vector) value {
	// The middle accumulator may be full.
	middle := a.splitWord(sum[1])
	a.addTo(sum[2], middle[1])
	a.dropLimb(sum[0], middle[0])
	a.dropLimb(middle[0], sum[2])
	return value{sum[2], mostTerms + 1}
}

// splitSum is sum30 for words that are prepared by splitting them too. Its radix is 2^30.
//
// A weight is two: the number, and that times 2^30 for the high limb. So the sum is a limb shorter.
type splitSum struct{ sum30 }

func newSplitSum(s *instructionSet) summation { return splitSum{newSum30(s).(sum30)} }

func (a splitSum) start(offset Op) []vector { return a.splitWord(a.load(offset)) }

func (a sum30) addMultiples(sums [][]vector, xs []Mem, weight Mem) {
	for limb, load := range []any{choose[any](a.instructionSet, VMOVDQU, VMOVDQU64), VMOVSHDUP} {
		limbs := []vector{a.compute(VPBROADCASTD, weight.Offset(8*limb)), a.compute(VPBROADCASTD, weight.Offset(8*limb+4))}
		for i, sum := range sums {
			a.addMultiple(sum, a.compute(load, xs[i]), limbs)
		}
	}
}

func (a splitSum) reduce(sum []vector) value {
	a.dropLimb(sum[0], sum[1])
	return value{sum[1], 2*mostCombined + 1}
}

// writeSplit writes each word as its two limbs.
func writeSplit(s *instructionSet) {
	high := s.constant(immediate(math.MaxUint64 >> limbBits << limbBits))
	writeMap(s, []string{"x"}, func(x []vector) vector {
		upper := s.and(x[0], high) // adding this three times moves it up by two bits
		return s.compute(VPADDQ, s.compute(VPADDQ, upper, upper), s.compute(VPADDQ, upper, x[0]))
	})
}

// shortSum takes the same operands as doubleSum, and reduces each product. That is faster for up to mostShort of them.
type shortSum struct{ doubleSum }

func newShortSum(s *instructionSet) summation { return shortSum{newDoubleSum(s).(doubleSum)} }

func (a shortSum) start(offset Op) []vector { return []vector{a.load(offset)} }

func (a shortSum) addProduct(sum []vector, x Op, weight vector) {
	VADDPD(a.multiplyAny(weight, a.read(x)).vector, sum[0], sum[0])
}

func (a shortSum) reduce(sum []vector) value {
	return value{a.toWord(a.shrink(value{sum[0], mostShort})), 2}
}

// doubleSum takes words under 2^50 as doubles, and weights as doubles between -q/2 and q/2. It has no radix.
//
// One accumulator starts so large that it holds only multiples of 2^51. The other gets what that one rounds off, which
// for eight terms is at most 2^53, and so is exact.
type doubleSum struct {
	doubles
	integers  words
	large     Op
	isEntered bool // whether the operands are doubles already
}

func newDoubleSum(s *instructionSet) summation {
	return doubleSum{newDoubles(s).(doubles), newWords(s, 2), s.constant(immediate(math.Float64bits(3 << 102))), false}
}

func newOperandSum(s *instructionSet) doubleSum {
	a := newDoubleSum(s).(doubleSum)
	a.isEntered = true
	return a
}

func (a doubleSum) read(x Op) vector {
	if a.isEntered {
		return a.load(x)
	}
	return a.enter(a.load(x)).vector
}

func (a doubleSum) wordsOf() words { return a.integers }

func (a doubleSum) start(offset Op) []vector { return []vector{a.load(a.large), a.load(offset)} }

func (a doubleSum) addProduct(sum []vector, x Op, weight vector) {
	a.addDoubles(sum, a.read(x), weight)
}

func (a doubleSum) addMultiples(sums [][]vector, xs []Mem, weight Mem) {
	addEachProduct(a.instructionSet, a.addDoubles, sums, xs, weight)
}

func (a doubleSum) addDoubles(sum []vector, x Op, weight vector) {
	rest := a.load(sum[0])
	VFMADD231PD(x, weight, sum[0])
	VSUBPD(sum[0], rest, rest)
	VFMADD231PD(x, weight, rest)
	VADDPD(rest, sum[1], sum[1])
}

func (a doubleSum) reduce(sum []vector) value {
	// This quotient may be too large for the rounder, and a little off.
	high, round := a.compute(VSUBPD, a.large, sum[0]), choose[any](a.instructionSet, VROUNDPD, VRNDSCALEPD)
	VFNMADD231PD(a.q, a.compute(round, U8(0b1000), a.compute(VMULPD, a.inverse, high)), high)
	return value{a.toWord(a.shrink(a.add(value{high, 2}, a.shrink(value{vector: sum[1]})))), 2}
}
