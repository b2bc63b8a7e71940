package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Keys and plaintexts come from main memory, in more streams than the processor follows by itself.
const prefetchBytes = 512

// defineAllDots writes a table for each summation. `weigh` makes a weight, and `prepare` an operand of `combine`.
func defineAllDots() {
	const conversion = "out, x *uint64, words int, q uint64"
	defineDots(newTable("ifmaDots", "dotKernels"), avx512, newSum52, newSum52)
	for _, s := range []*instructionSet{avx512, avx2} {
		t := newTable(s.name+"WideDots", "dotKernels")
		defineDots(t, s, newSum30, newSplitSum)
		t.define("weigh", conversion, func() { writeSplit(s) })
		t.define("prepare", conversion, func() { writeSplit(s) })

		t = newTable(s.name+"NarrowDots", "dotKernels")
		defineDots(t, s, newDoubleSum, newDoubleSum)
		t.define("short", dotParameters, func() { writeDot(s, newShortSum(s), prepareDense(s)) })
		defineDoubleShortcuts(t, s)
		t.define("weigh", conversion, func() {
			a := newDoubles(s)
			writeMap(s, []string{"x"}, func(x []vector) vector { return a.shrink(a.enter(x[0])).vector })
		})
		t.define("prepare", conversion, func() {
			a := newDoubles(s)
			writeMap(s, []string{"x"}, func(x []vector) vector { return a.enter(x[0]).vector })
		})
	}
}

// termWriter is called once for each group of vectors, at a byte position. What it returns adds one term to their sums.
type termWriter func(a summation, position reg.Register) func(sums [][]vector, xs []Mem, weights reg.Register)

const dotParameters = "out, addend *uint64, xs, weights *[]uint64, count, start, words, shift int, offset, q, minusInverse uint64"

func prepareDense(s *instructionSet) termWriter {
	return func(a summation, position reg.Register) func([][]vector, []Mem, reg.Register) {
		return func(sums [][]vector, xs []Mem, weights reg.Register) {
			for i, weight := range listGroup(s, weights, position) {
				a.addProduct(sums[i], xs[i], s.load(weight))
			}
		}
	}
}

func defineDots(t *table, s *instructionSet, forDots, forCombinations func(*instructionSet) summation) {
	define := func(field string, newSummation func(*instructionSet) summation, prepare termWriter) {
		t.define(field, dotParameters, func() { writeDot(s, newSummation(s), prepare) })
	}
	define("dense", forDots, prepareDense(s))
	// Each weight serves 2^shift words, which are whole vectors.
	define("runs", forDots, func(a summation, position reg.Register) func([][]vector, []Mem, reg.Register) {
		indices := make([]reg.Register, together)
		Load(Param("shift"), reg.RCX)
		ADDQ(U8(3), reg.RCX)
		for i := range indices {
			indices[i] = GP64()
			LEAQ(at(position, i*s.bytes()), indices[i])
			SHRQ(reg.CL, indices[i])
		}
		return func(sums [][]vector, xs []Mem, weights reg.Register) {
			for i, index := range indices {
				a.addProduct(sums[i], xs[i], s.loadRepeated(Mem{Base: weights, Index: index, Scale: wordBytes}, 1))
			}
		}
	})
	// A basis extension takes each x to many primes, and so prepares it beforehand.
	define("combine", forCombinations, func(a summation, _ reg.Register) func([][]vector, []Mem, reg.Register) {
		return func(sums [][]vector, xs []Mem, weight reg.Register) { a.addMultiples(sums, xs, at(weight, 0)) }
	})
}

// listGroup returns the vectors from a position, and asks for those of a later one.
func listGroup(s *instructionSet, base, position reg.Register) (group []Mem) {
	for i := range together {
		if group = append(group, Mem{Base: base, Index: position, Scale: 1, Disp: i * s.bytes()}); group[i].Disp%lineBytes == 0 {
			PREFETCHT0(group[i].Offset(prefetchBytes))
		}
	}
	return group
}

// writeDot writes (offset + the sum of xs[k][start + i] times their weights) / radix + addend[i]. addend may be nil.
func writeDot(s *instructionSet, a summation, prepare termWriter) {
	out, addend, position, offset := parameter("out"), parameter("addend"), bytesOf("start"), s.constant(parameter("offset"))
	groupBytes := together * s.bytes()
	repeat(bytesOf("words"), groupBytes, func() {
		addTerm, sums := prepare(a, position), make([][]vector, together)
		for i := range sums {
			sums[i] = a.start(offset)
		}
		xs, weights := parameter("xs"), parameter("weights")
		repeat(parameter("count"), 1, func() {
			x, weight := GP64(), GP64()
			MOVQ(at(xs, 0), x)
			MOVQ(at(weights, 0), weight)
			addTerm(sums, listGroup(s, x, position), weight)
			advance(sliceBytes, xs, weights)
		})
		// With a bound that is a power of two, an addend takes one more subtraction.
		w, results := a.wordsOf(), mapAll(sums, a.reduce)
		isFull := results[0].bound == roundUpToPowerOfTwo(results[0].bound)
		for i := range results {
			if isFull {
				results[i] = w.enter(w.leave(results[i]))
			}
		}
		unlessZero(addend, func() {
			for i, result := range results {
				if VPADDQ(at(addend, i*s.bytes()), result.vector, result.vector); isFull {
					emit(choose[any](s, VMOVDQU, VMOVDQU64), w.leave(value{result.vector, 2}), result.vector)
				}
			}
			advance(groupBytes, addend)
		})
		for i, result := range results {
			s.store(w.leave(result), at(out, i*s.bytes()))
		}
		advance(groupBytes, out, position)
	})
}
