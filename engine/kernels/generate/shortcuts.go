package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// defineDoubleShortcuts writes kernels that spare the arithmetic of doubles some trips to integers and back.
func defineDoubleShortcuts(t *table, s *instructionSet) {
	t.define("leavesToOperands", leafParameters, func() {
		a := newDoubles(s)
		transform{s, a}.writeForwardLeaves(func(x value) vector { return shrinkTo(a, x, 1).vector })
	})
	const digit = ", shift, mask, half uint64"
	t.define("forwardDigit", passParameters+digit, func() {
		a := newDigitReader(s)
		transform{s, a}.writeForwardPass(4, a.enter)
	})
	t.define("foldDigit", foldParameters+digit, func() {
		transform{s, newDigitReader(s)}.writeFold(func(x value) vector { return x.vector })
	})
	t.define("denseOperands", dotParameters, func() { writeDot(s, newOperandSum(s), prepareDense(s)) })
	t.define("shortOperands", dotParameters, func() { writeDot(s, shortSum{newOperandSum(s)}, prepareDense(s)) })
	const tensorParameters = "outs, xs, ys *[]uint64, start, words int, q, c, cQuotient uint64"
	t.define("tensor2", tensorParameters, func() { writeTensor(s, 2) })
	t.define("tensor3", tensorParameters, func() { writeTensor(s, 3) })
}

// digitReader is the arithmetic of doubles, for words of which it takes a digit less its half.
type digitReader struct {
	doubles
	shift, mask, centre Op
}

// digitBound is the largest digit, in moduli, that two levels of a transform take without shrinking it.
const digitBound = 2.4

func newDigitReader(s *instructionSet) digitReader {
	a := newDoubles(s).(doubles)
	centre := s.keep(s.compute(VPADDQ, a.rounder, s.broadcast(parameter("half"))))
	return digitReader{a, s.constant(parameter("shift")), s.constant(parameter("mask")), centre}
}

func (a digitReader) enter(x vector) value {
	digit := a.and(a.compute(VPSRLVQ, a.shift, x), a.mask)
	return value{a.compute(VSUBPD, a.centre, a.compute(VPADDQ, a.rounder, digit)), digitBound}
}

// writeTensor writes c times the product of two polynomials of residues: xs has two terms, and ys has so many.
func writeTensor(s *instructionSet, terms int) {
	a, position := newDoubles(s).(doubles), bytesOf("start")
	c := loadScalar(s, a, "c")
	listResidues := func(name string, count int) (residues []reg.Register) {
		for slices := parameter(name); len(residues) < count; {
			residues = append(residues, GP64())
			MOVQ(at(slices, (len(residues)-1)*sliceBytes), residues[len(residues)-1])
			ADDQ(position, residues[len(residues)-1])
		}
		return residues
	}
	outs, xs, ys := listResidues("outs", terms+1), listResidues("xs", 2), listResidues("ys", terms)
	repeat(bytesOf("words"), s.bytes(), func() {
		read := func(residue reg.Register) value { return a.enter(s.load(at(residue, 0))) }
		x, y := mapAll(xs, func(residue reg.Register) value { return a.multiply(read(residue), c) }), mapAll(ys, read)
		product := func(i, j int) value { return a.multiplyAny(x[i].vector, s.load(y[j].vector)) }
		// An output may be an input, so the stores come last. No instruction is moved past the pointers' advance.
		results := []vector{a.leave(product(0, 0))}
		for k := 1; k < terms; k++ {
			results = append(results, a.leave(a.add(product(0, k), product(1, k-1))))
		}
		results = append(results, a.leave(product(1, terms-1)))
		advance(s.bytes(), append(xs, ys...)...)
		for k, out := range outs {
			s.store(results[k], at(out, 0))
		}
		advance(s.bytes(), outs...)
	})
}
