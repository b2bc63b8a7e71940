package kernels

import (
	"math"
	"math/bits"
)

const (
	// mostTerms is how many products an accumulator holds before it must be reduced.
	mostTerms = 8
	mostShort = 3
	// ShortestRun is the fewest words that one word of a weight may stand for, unless it stands for one.
	ShortestRun = 8
	// Without IFMA, a product takes words as two limbs. A split word has one in each of its halves.
	limbBits = 30
)

func split(x uint64, lowBits uint) uint64 { return x&(1<<lowBits-1) | x>>lowBits<<32 }

func (a arithmetic) splitsWeights() bool { return a.radixBits == 2*limbBits }

// weigh returns a residue that is already times the radix, in the form that an arithmetic's dots read.
func (m *Modulus) weigh(a arithmetic, x uint64) uint64 {
	switch {
	case a.splitsWeights():
		return split(x, limbBits)
	case a.radixBits == 0:
		return math.Float64bits(m.centre(x))
	}
	return x
}

// Radix returns what Dot divides by, as in Montgomery's method. It depends on the path.
func (m *Modulus) Radix() uint64 { return m.shiftLeft(1, m.radixBits) }

// FinishWeight writes residues that are already times the radix as a weight for Dot.
func (m *Modulus) FinishWeight(out, x []uint64) {
	switch n := len(out); {
	case m.isScalar() || m.dots.weigh == nil:
		copy(out, x)
	case n%groupWords == 0:
		m.dots.weigh(first(out, n), first(x, n), n, m.Q)
	default:
		for i := range out {
			out[i] = m.weigh(m.arithmetic, x[i])
		}
	}
}

// ToWeight writes x times a number as a weight for Dot.
func (m *Modulus) ToWeight(out, x []uint64, times uint64) {
	if times = m.shiftLeft(times, m.radixBits); times != 1 {
		m.Scale(out, x, m.NewFactor(times))
		x = out
	}
	m.FinishWeight(out, x)
}

// NewScalarWeight returns the weight that is one number in all words.
func (m *Modulus) NewScalarWeight(c uint64) []uint64 {
	return []uint64{m.weigh(m.arithmetic, m.shiftLeft(c, m.radixBits))}
}

// Dot writes addend[i] plus the sum of xs[k][start+i] times weights[k][start+i]. The addend may be nil.
//
// A weight that is shorter than its x has one word for each run of equal ones. The output may be one of the xs only if
// there are at most eight, with weights of one length.
func (m *Modulus) Dot(out, addend []uint64, xs, weights [][]uint64, start int) {
	m.dot(out, addend, xs, weights, start, false)
}

// ToOperand returns x in the form that DotOperands reads, which it writes to room unless that is x itself.
//
// It is worth it for words that several dots read, and free from TransformToOperand.
func (m *Modulus) ToOperand(room, x []uint64) []uint64 {
	if m.factors != asDoubles {
		return x
	}
	m.dots.prepare(first(room, len(x)), first(x, len(x)), len(x), m.Q)
	return room
}

// DotOperands is Dot for operands, with weights of their own length.
func (m *Modulus) DotOperands(out, addend []uint64, xs, weights [][]uint64, start int) {
	m.dot(out, addend, xs, weights, start, m.factors == asDoubles)
}

func (m *Modulus) dot(out, addend []uint64, xs, weights [][]uint64, start int, areDoubles bool) {
	if len(xs) == 0 {
		panic("kernels: a dot has no terms")
	}
	for n := len(out); len(xs) > 0; {
		count, length, kept := 1, len(xs[0]), len(weights[0])
		for count < min(len(xs), mostTerms) && len(xs[count]) == length && len(weights[count]) == kept {
			count++
		}
		shift := bits.Len(uint(length)) - bits.Len(uint(kept))
		if start < 0 || start+n > length || kept<<shift != length || shift > 0 && (1<<shift < ShortestRun || areDoubles) {
			panic("kernels: a weight does not fit its operand")
		}
		if m.isScalar() {
			m.dotScalar(out, addend, xs[:count], weights[:count], start, shift, 0)
		} else {
			m.callDot(m.dots.choose(count, shift, areDoubles), out, addend, xs[:count], weights, start, shift, 0)
		}
		addend, xs, weights = out, xs[count:], weights[count:]
	}
}

func (k *dotKernels) choose(count, shift int, areDoubles bool) dotKernel {
	switch {
	case shift > 0:
		return k.runs
	case areDoubles && count <= mostShort:
		return k.shortOperands
	case areDoubles:
		return k.denseOperands
	case count <= mostShort && k.short != nil:
		return k.short
	}
	return k.dense
}

func (m *Modulus) callDot(kernel dotKernel, out, addend []uint64, xs, weights [][]uint64, start, shift int, offset uint64) {
	n, minusInverse := len(out), -m.lattigo.MRedConstant
	kernel(first(out, n), firstOrNil(addend, n), &xs[0], &weights[0], len(xs), start, n, shift, offset, m.Q, minusInverse)
}
