package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// sliceBytes is the size of a Go slice, whose first word points to its elements.
const sliceBytes = 24

// writeMap writes a loop that computes each vector of `out` from those of some other parameters.
func writeMap(s *instructionSet, inputs []string, compute func(x []vector) vector) {
	out, pointers := parameter("out"), mapAll(inputs, parameter)
	repeat(bytesOf("words"), together*s.bytes(), func() {
		for i := range together {
			var x []vector
			for _, pointer := range pointers {
				x = append(x, s.load(at(pointer, i*s.bytes())))
			}
			s.store(compute(x), at(out, i*s.bytes()))
		}
		advance(together*s.bytes(), append(pointers, out)...)
	})
}

// defineScaling writes the kernels that multiply by one number.
func defineScaling(t *table, s *instructionSet, newArithmetic func(*instructionSet) arithmetic) {
	t.define("scale", "out, x *uint64, words int, q, c, cQuotient uint64", func() {
		a := newArithmetic(s)
		c := loadScalar(s, a, "c")
		writeMap(s, []string{"x"}, func(x []vector) vector { return a.leave(a.multiply(a.enter(x[0]), c)) })
	})
	t.define("scaleDifference", "out, x, y *uint64, words int, q, c, cQuotient uint64", func() {
		a := newArithmetic(s)
		c := loadScalar(s, a, "c")
		writeMap(s, []string{"x", "y"}, func(x []vector) vector {
			return a.leave(a.multiply(a.sub(a.enter(x[0]), a.enter(x[1])), c))
		})
	})
}

// defineWordKernels writes the kernels that are the same for all primes.
func defineWordKernels(t *table, s *instructionSet) {
	const binary = "out, x, y *uint64, words int, q uint64"
	for _, op := range []struct {
		name  string
		apply func(w words, x, y value) value
	}{{"add", words.add}, {"sub", words.sub}} {
		t.define(op.name, binary, func() {
			w := newWords(s, 2)
			writeMap(s, []string{"x", "y"}, func(x []vector) vector { return w.leave(op.apply(w, w.enter(x[0]), w.enter(x[1]))) })
		})
	}
	const digit = "out, x *uint64, words int, shift, mask, offset, q uint64"
	t.define("smallDigit", digit, func() {
		w, extract := newWords(s, 4), newDigitExtractor(s)
		writeMap(s, []string{"x"}, func(x []vector) vector { return w.leave(value{extract(x[0]), 4}) })
	})
	t.define("largeDigit", digit+", c, cQuotient uint64", func() {
		a, extract := choose(s, newMontgomery, newWideShoup)(s), newDigitExtractor(s)
		one := loadScalar(s, a, "c")
		writeMap(s, []string{"x"}, func(x []vector) vector { return a.leave(a.multiply(value{vector: extract(x[0])}, one)) })
	})
	t.define("permute", "out, addend, x, moves *uint64, words int, q uint64", func() { writePermute(s) })
	t.define("countOverflows", "out *uint64, ys *[]uint64, moduli *float64, count, start, words int", func() { writeCountOverflows(s) })
	t.define("unpack", "out *uint64, data *byte, plan *uint64, words, width int, mask uint64", func() { writeUnpack(s) })
}

func newDigitExtractor(s *instructionSet) func(x vector) vector {
	shift, mask, offset := s.constant(parameter("shift")), s.constant(parameter("mask")), s.constant(parameter("offset"))
	return func(x vector) vector { return s.compute(VPADDQ, offset, s.and(s.compute(VPSRLVQ, shift, x), mask)) }
}

// writePermute writes an automorphism, which makes each vector from one other.
//
// A move has that vector's byte offset in its high half. Its low half has three bits for each of eight lanes, which in
// AVX2 are half words.
func writePermute(s *instructionSet) {
	w, shifts := newWords(s, 2), s.lanesOf(0, 3, 6, 9, 12, 15, 18, 21)
	out, addend, x, moves, left := parameter("out"), parameter("addend"), parameter("x"), parameter("moves"), bytesOf("words")
	writeLoop := func(finish func(x vector, offset int) vector) {
		repeat(left, together*s.bytes(), func() {
			for i := range together {
				source := GP64()
				MOVL(at(moves, i*wordBytes+4), source.As32())
				lanes := s.compute(choose[any](s, VPSRLVD, VPSRLVQ), shifts, s.compute(VPBROADCASTD, at(moves, i*wordBytes)))
				moved := s.compute(choose[any](s, VPERMD, VPERMQ), Mem{Base: x, Index: source, Scale: 1}, lanes)
				s.store(finish(moved, i*s.bytes()), at(out, i*s.bytes()))
			}
			advance(together*s.bytes(), out, addend)
			advance(together*wordBytes, moves)
		})
	}
	unlessZero(addend, func() {
		writeLoop(func(x vector, offset int) vector { return w.leave(value{s.compute(VPADDQ, at(addend, offset), x), 2}) })
		JMP(LabelRef("done"))
	})
	writeLoop(func(x vector, _ int) vector { return x })
	Label("done")
}

// writeUnpack writes the reading of packed residues, eight at a time, by an unpackingPlan of package kernels.
func writeUnpack(s *instructionSet) {
	out, data, plan, width := parameter("out"), parameter("data"), parameter("plan"), parameter("width")
	half, mask := duplicate(width), s.constant(parameter("mask"))
	SHRQ(U8(1), half)
	fields := make([][4]vector, lineBytes/s.bytes())
	for i := range fields {
		for field := range fields[i] {
			fields[i][field] = s.load(at(plan, field*lineBytes+i*s.bytes()))
		}
	}
	repeat(bytesOf("words"), lineBytes, func() {
		for i, source := range []Mem{at(data, 0), {Base: data, Index: half, Scale: 1}}[:len(fields)] {
			packed, low, high, right, left := s.load(source), fields[i][0], fields[i][1], fields[i][2], fields[i][3]
			lower := s.compute(VPSRLVQ, right, s.compute(VPERMD, packed, low))
			upper := s.compute(VPSLLVQ, left, s.compute(VPERMD, packed, high))
			s.store(s.and(s.compute(choose[any](s, VPOR, VPORQ), lower, upper), mask), at(out, i*s.bytes()))
		}
		ADDQ(width, data)
		advance(lineBytes, out)
	})
}

// writeCountOverflows writes the floor of the sum of ys[k][i] / moduli[k]. Each step rounds as it does in Go.
func writeCountOverflows(s *instructionSet) {
	toDouble := func(x vector) vector { return s.compute(VCVTUQQ2PD, x) }
	truncate := func(x vector) vector { return s.compute(VCVTTPD2UQQ, x) }
	if s == avx2 {
		// Each half of a word goes under the exponent of a power of two, so that only their sum rounds.
		constant := func(x float64) Op { return s.constant(immediate(math.Float64bits(x))) }
		low, high, both := constant(1<<52), constant(1<<84), constant(1<<84+1<<52)
		toDouble = func(x vector) vector {
			upper := s.compute(VSUBPD, both, s.compute(VPOR, high, s.shiftRight(x, 32)))
			return s.compute(VADDPD, s.compute(VPBLENDD, U8(0b10101010), low, x), upper)
		}
		truncate = func(x vector) vector {
			return s.compute(VPSUBQ, low, s.compute(VADDPD, low, s.compute(VROUNDPD, U8(3), x)))
		}
	}
	out, position := parameter("out"), bytesOf("start")
	repeat(bytesOf("words"), together*s.bytes(), func() {
		ys, moduli, sums := parameter("ys"), parameter("moduli"), make([]vector, together)
		for i := range sums {
			sums[i] = s.zero()
		}
		repeat(parameter("count"), 1, func() {
			y, modulus := GP64(), s.loadRepeated(at(moduli, 0), 1)
			MOVQ(at(ys, 0), y)
			for i := range sums {
				word := s.load(Mem{Base: y, Index: position, Scale: 1, Disp: i * s.bytes()})
				VADDPD(s.compute(VDIVPD, modulus, toDouble(word)), sums[i], sums[i])
			}
			advance(sliceBytes, ys)
			advance(wordBytes, moduli)
		})
		for i, sum := range sums {
			s.store(truncate(sum), at(out, i*s.bytes()))
		}
		advance(together*s.bytes(), out, position)
	})
}
