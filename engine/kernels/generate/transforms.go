package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	passParameters = "out, x, twiddles *uint64, node, words, stride int, q uint64"
	leafParameters = "out, x, twiddles *uint64, words int, q uint64"
	foldParameters = "out, x *uint64, words int, q, c, cQuotient uint64"
	twiddleBytes   = 2 * wordBytes // a factor and its quotient
	// The leaves' twiddles are twice the size of the words, and AVX-512 reads them faster than a far cache gives them.
	twiddlePrefetchBytes = 2048
)

// transform writes the kernels of a number-theoretic transform. kernels/transform.go says how they fit together.
//
// Between kernels, memory holds the arithmetic's own values: up to its capacity on the way forward, and up to
// restingBound on the way back.
type transform struct {
	*instructionSet
	arithmetic
}

func defineTransforms(t *table, s *instructionSet, newArithmetic func(*instructionSet) arithmetic) {
	define := func(field, parameters string, body func(transform)) {
		t.define(field, parameters, func() { body(transform{s, newArithmetic(s)}) })
	}
	define("forwardFirst", passParameters, func(t transform) { t.writeForwardPass(4, t.enter) })
	define("forward4", passParameters, func(t transform) { t.writeForwardPass(4, t.resumeForward) })
	define("forward2", passParameters, func(t transform) { t.writeForwardPass(2, t.resumeForward) })
	define("forwardLeaves", leafParameters, func(t transform) { t.writeForwardLeaves(t.leave) })
	define("inverseLeaves", leafParameters, transform.writeInverseLeaves)
	define("inverse2", passParameters, func(t transform) { t.writeInversePass(2) })
	define("inverse4", passParameters, func(t transform) { t.writeInversePass(4) })
	define("inverseLast", passParameters+", c, cQuotient, cw, cwQuotient uint64", transform.writeLastInversePass)
	define("fold", foldParameters, func(t transform) { t.writeFold(func(x value) vector { return x.vector }) })
	define("unfold", foldParameters, func(t transform) { t.writeFold(t.leave) })
}

func (t transform) restingBound() float64 { return roundUpToPowerOfTwo(t.productBound()) }

func (t transform) resumeForward(x vector) value { return value{x, t.capacity()} }

func (t transform) resumeInverse(x vector) value { return value{x, t.restingBound()} }

// forwardButterfly is Cooley and Tukey's: it returns x + wy and x - wy.
func (t transform) forwardButterfly(x, y value, w twiddle) (value, value) {
	y = t.multiply(y, w)
	x = shrinkTo(t, x, t.capacity()-y.bound)
	return t.add(x, y), t.sub(x, y)
}

// inverseButterfly is Gentleman and Sande's: it returns x + y and w(x - y).
func (t transform) inverseButterfly(x, y value, w twiddle) (value, value) {
	x, y = shrinkTo(t, x, t.capacity()/2), shrinkTo(t, y, t.capacity()/2)
	difference := t.sub(x, y)
	return t.add(x, y), t.multiply(difference, w)
}

func (t transform) loadTwiddle(factor, quotient Mem, words int) twiddle {
	return t.newTwiddle(
		func() vector { return t.loadRepeated(factor, words) },
		func() vector { return t.loadRepeated(quotient, words) },
	)
}

// loadScalar prepares a factor that the kernel takes, with its quotient.
func loadScalar(s *instructionSet, a arithmetic, name string) twiddle {
	load := func(name string) func() vector { return func() vector { return s.broadcast(parameter(name)) } }
	return a.newTwiddle(load(name), load(name+"Quotient")).hoist(s)
}

// writePass writes a loop over blocks of `radix` rows, each of `stride` words. It replaces each column of a block.
//
// The twiddles of a block are those of its node and, with a radix of 4, of that node's two children.
func (t transform) writePass(radix int, replace func(column []vector, w []twiddle)) {
	out, x, left, stride := parameter("out"), parameter("x"), bytesOf("words"), bytesOf("stride")
	parents, children, node := parameter("twiddles"), parameter("twiddles"), parameter("node")
	IMUL3Q(U8(twiddleBytes), node, node)
	ADDQ(node, parents)
	LEAQ(Mem{Base: children, Index: node, Scale: 2}, children)
	third := GP64()
	LEAQ(Mem{Base: stride, Index: stride, Scale: 2}, third)
	rowsOf := func(base reg.Register) []Mem {
		return []Mem{{Base: base}, {Base: base, Index: stride, Scale: 1}, {Base: base, Index: stride, Scale: 2}, {Base: base, Index: third, Scale: 1}}
	}
	from, to, columns := rowsOf(x), rowsOf(out), 2*together/radix

	Label("block")
	var w []twiddle
	for _, place := range []Mem{at(parents, 0), at(children, 0), at(children, twiddleBytes)}[:radix-1] {
		w = append(w, t.loadTwiddle(place, place.Offset(wordBytes), 1).hoist(t.instructionSet))
	}
	repeat(duplicate(stride), columns*t.bytes(), func() {
		for i := range columns {
			column := make([]vector, radix)
			for row := range column {
				column[row] = t.load(from[row].Offset(i * t.bytes()))
			}
			replace(column, w)
			for row := range column {
				t.store(column[row], to[row].Offset(i*t.bytes()))
			}
		}
		advance(columns*t.bytes(), x, out)
	})
	otherRows := map[int]Op{2: stride, 4: third}[radix]
	ADDQ(otherRows, x)
	ADDQ(otherRows, out)
	advance(twiddleBytes, parents)
	advance(2*twiddleBytes, children)
	SUBQ(otherRows, left)
	SUBQ(stride, left)
	JG(LabelRef("block"))
}

type butterfly func(x, y value, w twiddle) (value, value)

// crossHalves pairs each value in the first half of a column with one in the second.
func crossHalves(v []value, do butterfly, w twiddle) {
	half := len(v) / 2
	for i := range half {
		v[i], v[i+half] = do(v[i], v[i+half], w)
	}
}

// crossNeighbours pairs the values within each half of a column of four. It leaves a column of two as it is.
func crossNeighbours(v []value, do butterfly, children []twiddle) {
	for i := range children {
		v[2*i], v[2*i+1] = do(v[2*i], v[2*i+1], children[i])
	}
}

func (t transform) writeForwardPass(radix int, read func(vector) value) {
	t.writePass(radix, func(column []vector, w []twiddle) {
		v := mapAll(column, read)
		crossHalves(v, t.forwardButterfly, w[0])
		crossNeighbours(v, t.forwardButterfly, w[1:])
		copy(column, mapAll(v, func(x value) vector { return x.vector }))
	})
}

func (t transform) rest(x value) vector { return shrinkTo(t, x, t.restingBound()).vector }

func (t transform) writeInversePass(radix int) {
	t.writePass(radix, func(column []vector, w []twiddle) {
		v := mapAll(column, t.resumeInverse)
		crossNeighbours(v, t.inverseButterfly, w[1:])
		crossHalves(v, t.inverseButterfly, w[0])
		copy(column, mapAll(v, t.rest))
	})
}

// writeLastInversePass also multiplies by c, and reduces. cw is c times the twiddle of the root.
func (t transform) writeLastInversePass() {
	c, cw := loadScalar(t.instructionSet, t, "c"), loadScalar(t.instructionSet, t, "cw")
	t.writePass(4, func(column []vector, w []twiddle) {
		v := mapAll(column, t.resumeInverse)
		crossNeighbours(v, t.inverseButterfly, w[1:])
		crossHalves(v, func(x, y value, w twiddle) (value, value) {
			sum, difference := t.inverseButterfly(x, y, w)
			return t.multiply(sum, c), difference
		}, cw)
		copy(column, mapAll(v, t.leave))
	})
}

// writeLeaves writes a loop over leaves of two vectors, and replaces each.
//
// A leaf has its own run of the table: the factors of its subtree, numbered as in a heap, and then their quotients.
// After each perfect shuffle, the words to pair are in the same lane, and the twiddles repeat along the lanes.
func (t transform) writeLeaves(replace func(a, b vector, w func(count int) twiddle) (vector, vector)) {
	out, x, twiddles, leafBytes := parameter("out"), parameter("x"), parameter("twiddles"), 2*t.bytes()
	repeat(bytesOf("words"), together*leafBytes, func() {
		for line := 0; line < 2*together*leafBytes && t.instructionSet == avx512; line += lineBytes {
			PREFETCHT0(at(twiddles, twiddlePrefetchBytes+line))
		}
		for i := range together {
			from, to := at(x, i*leafBytes), at(out, i*leafBytes)
			a, b := replace(t.load(from), t.load(from.Offset(t.bytes())), func(count int) twiddle {
				factors := at(twiddles, 2*i*leafBytes+count*wordBytes)
				return t.loadTwiddle(factors, factors.Offset(leafBytes), count)
			})
			t.store(a, to)
			t.store(b, to.Offset(t.bytes()))
		}
		advance(together*leafBytes, x, out)
		advance(2*together*leafBytes, twiddles)
	})
}

func shuffleValues(do shuffle, x, y value) (value, value) {
	a, b := do(x.vector, y.vector)
	return value{a, max(x.bound, y.bound)}, value{b, max(x.bound, y.bound)}
}

func (t transform) writeForwardLeaves(finish func(value) vector) {
	zip := t.newZip()
	t.writeLeaves(func(a, b vector, w func(int) twiddle) (vector, vector) {
		x, y := t.resumeForward(a), t.resumeForward(b)
		for count := 1; count <= t.lanes; count *= 2 {
			x, y = t.forwardButterfly(x, y, w(count))
			x, y = shuffleValues(zip, x, y)
		}
		return finish(x), finish(y)
	})
}

func (t transform) writeInverseLeaves() {
	unzip := t.newUnzip()
	t.writeLeaves(func(a, b vector, w func(int) twiddle) (vector, vector) {
		x, y := t.enter(a), t.enter(b)
		for count := t.lanes; count >= 1; count /= 2 {
			// After the shuffle, both vectors would need what only the sums do now.
			x, y = shuffleValues(unzip, shrinkTo(t, x, t.capacity()/2), y)
			x, y = t.inverseButterfly(x, y, w(count))
		}
		return t.rest(x), t.rest(y)
	})
}

// writeFold writes x[i] - c * x[words - i] for each i but 0, which the conjugate-invariant ring adds to a transform.
//
// It works from both ends, so out may be x. The last two vectors overlap in the middle word, and agree on it.
func (t transform) writeFold(finish func(value) vector) {
	c, reverse := loadScalar(t.instructionSet, t, "c"), t.newReversal()
	out, x, left := parameter("out"), parameter("x"), bytesOf("words")
	outEnd, xEnd, pairs := duplicate(out), duplicate(x), together/2
	ADDQ(left, outEnd)
	ADDQ(left, xEnd)
	repeat(left, 2*pairs*t.bytes(), func() {
		for i := range pairs {
			front, back := wordBytes+i*t.bytes(), -(i+1)*t.bytes()
			a, b := t.enter(t.load(at(x, front))), t.enter(reverse(at(xEnd, back)))
			fold := func(x, y value) vector { return finish(t.sub(x, t.multiply(value{t.load(y.vector), y.bound}, c))) }
			t.store(fold(a, b), at(out, front))
			t.store(reverse(fold(b, a)), at(outEnd, back))
		}
		advance(pairs*t.bytes(), x, out)
		SUBQ(U32(pairs*t.bytes()), xEnd)
		SUBQ(U32(pairs*t.bytes()), outEnd)
	})
}
