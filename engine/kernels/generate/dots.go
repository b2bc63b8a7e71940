package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	mostTerms      = 8 // of one call, as in kernels/dot.go
	mostSplitTerms = 7
	limbBits       = 30
	// Keys and plaintexts come from main memory, in more streams than the processor follows by itself.
	prefetchBytes = 1024
)

// summation adds up products without reducing them, and then reduces once, by Montgomery's method.
//
// Making one reads the kernel's parameters `q` and `minusInverse`, which is -1 / q modulo 2^64.
type summation interface {
	// start returns the accumulators of a sum.
	start(offset Op) []vector
	addProduct(sum []vector, x Op, weight vector)
	// reduce returns the sum over the radix.
	reduce(sum []vector) value
	wordsOf() words
}

func (w words) wordsOf() words { return w }

// sum52 takes words under 2^50 whole, with IFMA. Its radix is 2^52.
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

// splitSum is sum30 for words that are split too, each times one number. Its radix is 2^30.
//
// A term has two weights: the number, and that times 2^30 for the high limb. So the sum is a limb shorter.
type splitSum struct{ sum30 }

func (a splitSum) start(offset Op) []vector { return a.splitWord(a.load(offset)) }

func (a splitSum) reduce(sum []vector) value {
	a.dropLimb(sum[0], sum[1])
	return value{sum[1], 2*mostSplitTerms + 1}
}

// termWriter is called once for each group of vectors, at a byte position. What it returns adds one term to their sums.
type termWriter func(position reg.Register) func(sums [][]vector, x, weights reg.Register)

const dotParameters = "out, addend *uint64, xs, weights *[]uint64, count, start, words, shift int, offset, q, minusInverse uint64"

func defineDots(t *table, s *instructionSet, newSummation func(*instructionSet) summation) {
	define := func(field string, prepare func(position reg.Register) func(weights reg.Register, i int) vector) {
		t.define(field, dotParameters, func() {
			a := newSummation(s)
			writeDot(s, a, func(position reg.Register) func([][]vector, reg.Register, reg.Register) {
				loadWeight := prepare(position)
				return func(sums [][]vector, x, weights reg.Register) {
					prefetch(s, x, position)
					if field == "dense" {
						prefetch(s, weights, position)
					}
					for i, sum := range sums {
						a.addProduct(sum, vectorAt(s, x, position, i), loadWeight(weights, i))
					}
				}
			})
		})
	}
	define("dense", func(position reg.Register) func(reg.Register, int) vector {
		return func(weights reg.Register, i int) vector { return s.load(vectorAt(s, weights, position, i)) }
	})
	// Each weight serves 2^shift words, which are whole vectors.
	define("runs", func(position reg.Register) func(reg.Register, int) vector {
		indices := make([]reg.Register, together)
		Load(Param("shift"), reg.RCX)
		ADDQ(U8(3), reg.RCX)
		for i := range indices {
			indices[i] = GP64()
			LEAQ(at(position, i*s.bytes()), indices[i])
			SHRQ(reg.CL, indices[i])
		}
		return func(weights reg.Register, i int) vector {
			return s.loadRepeated(Mem{Base: weights, Index: indices[i], Scale: wordBytes}, 1)
		}
	})
}

// defineSplitDot writes the dot of a basis extension, which takes each x to many primes and so splits it beforehand.
func defineSplitDot(t *table, s *instructionSet) {
	t.define("splitDot", dotParameters, func() {
		a := splitSum{newSum30(s).(sum30)}
		writeDot(s, a, func(position reg.Register) func([][]vector, reg.Register, reg.Register) {
			return func(sums [][]vector, x, weights reg.Register) {
				prefetch(s, x, position)
				for limb, load := range []any{choose[any](s, VMOVDQU, VMOVDQU64), VMOVSHDUP} {
					w := []vector{s.compute(VPBROADCASTD, at(weights, 8*limb)), s.compute(VPBROADCASTD, at(weights, 8*limb+4))}
					for i, sum := range sums {
						a.addMultiple(sum, s.compute(load, vectorAt(s, x, position, i)), w)
					}
				}
			}
		})
	})
}

func vectorAt(s *instructionSet, base, position reg.Register, i int) Mem {
	return Mem{Base: base, Index: position, Scale: 1, Disp: i * s.bytes()}
}

// prefetch asks for a later group of vectors.
func prefetch(s *instructionSet, base, position reg.Register) {
	for line := 0; line < together*s.bytes(); line += 64 {
		PREFETCHT0(vectorAt(s, base, position, 0).Offset(prefetchBytes + line))
	}
}

// writeDot writes (offset + the sum of xs[k][start + i] times their weights) / radix + addend[i]. addend may be nil.
func writeDot(s *instructionSet, a summation, prepare termWriter) {
	out, addend, position, offset := parameter("out"), parameter("addend"), bytesOf("start"), s.constant(parameter("offset"))
	groupBytes := together * s.bytes()
	repeat(bytesOf("words"), groupBytes, func() {
		addTerm, sums := prepare(position), make([][]vector, together)
		for i := range sums {
			sums[i] = a.start(offset)
		}
		xs, weights := parameter("xs"), parameter("weights")
		repeat(parameter("count"), 1, func() {
			x, weight := GP64(), GP64()
			MOVQ(at(xs, 0), x)
			MOVQ(at(weights, 0), weight)
			addTerm(sums, x, weight)
			advance(sliceBytes, xs, weights)
		})
		results := mapAll(sums, a.reduce)
		unlessZero(addend, func() {
			for i, result := range results {
				VPADDQ(at(addend, i*s.bytes()), result.vector, result.vector)
			}
			advance(groupBytes, addend)
		})
		for i, result := range results {
			s.store(a.wordsOf().leave(value{result.vector, result.bound + 1}), at(out, i*s.bytes()))
		}
		advance(groupBytes, out, position)
	})
}
