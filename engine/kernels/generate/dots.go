package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	mostTerms = 8 // of one call, as in kernels/dot.go
	// Keys and plaintexts come from main memory, in more streams than the processor follows by itself.
	prefetchBytes = 1024
)

// summation adds up products without reducing them, and then reduces once, by Montgomery's method.
//
// Making one reads the kernel's parameters `q` and `minusInverse`, which is -1 / q modulo 2^64.
type summation interface {
	// start returns the accumulators of a sum.
	start(offset Op) []vector
	// split returns the limbs of a word.
	split(x vector) []vector
	addProduct(sum, x, y []vector)
	// reduce returns the sum over the radix.
	reduce(sum []vector) value
	wordsOf() words
}

// sum52 takes words under 2^50 whole, with IFMA. Its radix is 2^52.
type sum52 struct {
	words
	minusInverse Op
}

func newSum52(s *instructionSet) summation {
	return sum52{newWords(s, 4), s.constant(parameter("minusInverse"))}
}

func (w words) wordsOf() words { return w }

func (a sum52) start(offset Op) []vector { return []vector{a.load(offset), a.zero()} }

func (a sum52) split(x vector) []vector { return []vector{x} }

func (a sum52) addProduct(sum, x, y []vector) {
	emit(VPMADD52LUQ, x[0], y[0], sum[0])
	emit(VPMADD52HUQ, x[0], y[0], sum[1])
}

func (a sum52) reduce(sum []vector) value {
	times := a.zero()
	emit(VPMADD52LUQ, a.minusInverse, sum[0], times)
	a.addProduct(sum, []vector{a.multiples[1].(vector)}, []vector{times})
	return value{a.compute(VPADDQ, a.shiftRight(sum[0], 52), sum[1]), mostTerms/4 + 1}
}

// sum30 takes words under 2^60 as two limbs of 30 bits, so a word holds 16 products of limbs. Its radix is 2^60.
type sum30 struct {
	words
	minusInverse, mask, qLow, qHigh Op
}

func newSum30(s *instructionSet) summation {
	a := sum30{words: newWords(s, 16), minusInverse: s.constant(parameter("minusInverse")), mask: s.constant(immediate(1<<30 - 1))}
	q := a.split(s.broadcast(parameter("q")))
	a.qLow, a.qHigh = s.keep(q[0]), s.keep(q[1])
	return a
}

func (a sum30) start(offset Op) []vector { return []vector{a.load(offset), a.zero(), a.zero()} }

func (a sum30) split(x vector) []vector { return []vector{a.and(x, a.mask), a.shiftRight(x, 30)} }

func (a sum30) addTo(sum, term vector) { emit(VPADDQ, term, sum, sum) }

func (a sum30) addProduct(sum, x, y []vector) {
	for i := range x {
		for j := range y {
			a.addTo(sum[i+j], a.compute(VPMULUDQ, x[i], y[j]))
		}
	}
}

func (a sum30) reduce(sum []vector) value {
	// The middle accumulator may be full.
	middle := a.split(sum[1])
	a.addTo(sum[2], middle[1])
	sum = []vector{sum[0], middle[0], sum[2]}
	for i := range 2 {
		times := a.and(a.compute(VPMULUDQ, a.minusInverse, sum[i]), a.mask)
		a.addTo(sum[i], a.compute(VPMULUDQ, a.qLow, times))
		a.addTo(sum[i+1], a.compute(VPMULUDQ, a.qHigh, times))
		a.addTo(sum[i+1], a.shiftRight(sum[i], 30))
	}
	return value{sum[2], mostTerms + 1}
}

// factorLoader is called once for each group of vectors, at a byte position. What it returns is called for each term,
// with a pointer to its factors, and gives the limbs of the factor of each vector.
type factorLoader func(a summation, position reg.Register) func(factors reg.Register) func(i int) []vector

func defineDots(t *table, s *instructionSet, newSummation func(*instructionSet) summation) {
	define := func(field string, load factorLoader) {
		const parameters = "out, addend *uint64, xs, factors *[]uint64, count, start, words, shift int, offset, q, minusInverse uint64"
		t.define(field, parameters, func() { writeDot(s, newSummation(s), load) })
	}
	define("dense", func(a summation, position reg.Register) func(reg.Register) func(int) []vector {
		return func(factors reg.Register) func(int) []vector {
			return func(i int) []vector { return a.split(loadAhead(s, factors, position, i)) }
		}
	})
	// Each factor serves 2^shift words, which are whole vectors.
	define("runs", func(a summation, position reg.Register) func(reg.Register) func(int) []vector {
		indices := make([]reg.Register, s.together)
		Load(Param("shift"), reg.RCX)
		ADDQ(U8(3), reg.RCX)
		for i := range indices {
			indices[i] = GP64()
			LEAQ(at(position, i*s.bytes()), indices[i])
			SHRQ(reg.CL, indices[i])
		}
		return func(factors reg.Register) func(int) []vector {
			return func(i int) []vector {
				return a.split(s.loadRepeated(Mem{Base: factors, Index: indices[i], Scale: wordBytes}, 1))
			}
		}
	})
	define("scalars", func(a summation, _ reg.Register) func(reg.Register) func(int) []vector {
		return func(factors reg.Register) func(int) []vector {
			limbs := a.split(s.loadRepeated(at(factors, 0), 1))
			return func(int) []vector { return limbs }
		}
	})
}

// loadAhead loads the i-th vector from a position, and asks for a later one.
func loadAhead(s *instructionSet, base, position reg.Register, i int) vector {
	place := Mem{Base: base, Index: position, Scale: 1, Disp: i * s.bytes()}
	if place.Disp%64 == 0 {
		emit(PREFETCHT0, place.Offset(prefetchBytes))
	}
	return s.load(place)
}

// writeDot writes (offset + the sum of xs[k][start + i] times their factors) / radix + addend[i]. addend may be nil.
func writeDot(s *instructionSet, a summation, loadFactors factorLoader) {
	out, addend, position, offset := parameter("out"), parameter("addend"), bytesOf("start"), s.constant(parameter("offset"))
	groupBytes := s.together * s.bytes()
	repeat(bytesOf("words"), groupBytes, func() {
		loadTerm, sums := loadFactors(a, position), make([][]vector, s.together)
		for i := range sums {
			sums[i] = a.start(offset)
		}
		xs, factors := parameter("xs"), parameter("factors")
		repeat(parameter("count"), 1, func() {
			x, factor := GP64(), GP64()
			MOVQ(at(xs, 0), x)
			MOVQ(at(factors, 0), factor)
			loadFactor := loadTerm(factor)
			for i, sum := range sums {
				a.addProduct(sum, a.split(loadAhead(s, x, position, i)), loadFactor(i))
			}
			advance(sliceBytes, xs, factors)
		})
		results := make([]value, len(sums))
		inLockstep(len(sums), func(i int) { results[i] = a.reduce(sums[i]) })
		unlessZero(addend, func() {
			for i, result := range results {
				VPADDQ(at(addend, i*s.bytes()), result.vector, result.vector)
			}
			advance(groupBytes, addend)
		})
		inLockstep(len(sums), func(i int) {
			s.store(a.wordsOf().leave(value{results[i].vector, results[i].bound + 1}), at(out, i*s.bytes()))
		})
		advance(groupBytes, out, position)
	})
}
