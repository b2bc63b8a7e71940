package kernels

import (
	"math/bits"

	"github.com/tuneinsight/lattigo/v6/ring"
)

const (
	// mostTerms is how many products an accumulator holds before it must be reduced.
	mostTerms = 8
	// ShortestRun is the fewest words that one word of a weight may stand for, unless it stands for one.
	ShortestRun = 8
)

// ToWeight writes x in the form that Dot multiplies by. That is Montgomery's, with a radix that depends on the path.
func (m *Modulus) ToWeight(out, x []uint64) {
	if len(out)%groupWords == 0 {
		m.Scale(out, x, m.radix)
		return
	}
	for i := range out {
		out[i] = m.Weight(x[i])
	}
}

// Weight is ToWeight for one residue.
func (m *Modulus) Weight(x uint64) uint64 { return m.shiftLeft(x, m.radixBits) }

// Dot writes addend[i] plus the sum of xs[k][start+i] times weights[k][start+i]. The addend may be nil.
//
// A weight that is shorter than its x has one word for each run of equal ones. The output may be one of the xs only if
// there are at most eight, with weights of one length.
func (m *Modulus) Dot(out, addend []uint64, xs, weights [][]uint64, start int) {
	m.dot(m.dots, out, addend, xs, weights, start, 0)
}

func (m *Modulus) dot(kernels *dotKernels, out, addend []uint64, xs, weights [][]uint64, start int, offset uint64) {
	for n := len(out); len(xs) > 0; {
		count, length, kept := 1, len(xs[0]), len(weights[0])
		for count < min(len(xs), mostTerms) && len(xs[count]) == length && len(weights[count]) == kept {
			count++
		}
		shift := bits.Len(uint(length)) - bits.Len(uint(kept))
		if start+n > length || kept<<shift != length || shift > 0 && 1<<shift < ShortestRun {
			panic("kernels: a weight does not fit its operand")
		}
		if kernels == nil {
			m.dotScalar(out, addend, xs[:count], weights[:count], start, shift, offset)
		} else {
			kernel := kernels.runs
			if shift == 0 {
				kernel = kernels.dense
			} else if kept == 1 {
				kernel = kernels.scalars
			}
			minusInverse := -m.lattigo.MRedConstant
			kernel(first(out, n), firstOrNil(addend, n), &xs[0], &weights[0], count, start, n, shift, offset, m.Q, minusInverse)
		}
		addend, xs, weights, offset = out, xs[count:], weights[count:], 0
	}
}

// dotScalar adds products up in 128 bits. Lattigo's routines would reduce each one.
func (m *Modulus) dotScalar(out, addend []uint64, xs, weights [][]uint64, start, shift int, offset uint64) {
	q, inverse := m.Q, m.lattigo.MRedConstant
	for at := 0; at < len(out); at += groupWords {
		var high, low [groupWords]uint64
		for k, x := range xs {
			words, weight := (*[groupWords]uint64)(x[start+at:]), weights[k]
			for i, word := range words {
				productHigh, productLow := bits.Mul64(word, weight[(start+at+i)>>(shift&63)])
				var carry uint64
				low[i], carry = bits.Add64(low[i], productLow, 0)
				high[i], _ = bits.Add64(high[i], productHigh, carry)
			}
		}
		for i := range low {
			sum, carry := bits.Add64(low[i], offset, 0)
			taken, _ := bits.Mul64(sum*inverse, q)
			word := ring.CRed(high[i]+carry+q-taken, q)
			if addend != nil {
				word = ring.CRed(word+addend[at+i], q)
			}
			out[at+i] = word
		}
	}
}

// Combination is a sum of multiples, and a constant. Its operands may be the residues of other primes.
type Combination struct {
	modulus *Modulus
	kernels *dotKernels
	weights [][]uint64
	offset  uint64
}

// NewCombination prepares the sum of a constant and multiples[k] * xs[k], for words of at most 61 bits under a bound.
func (m *Modulus) NewCombination(multiples []uint64, constant, bound uint64) *Combination {
	a := m.path.chooseArithmetic(max(bound, m.Q))
	c := &Combination{m, a.dots, nil, m.shiftLeft(constant, a.radixBits)}
	for _, multiple := range multiples {
		c.weights = append(c.weights, []uint64{m.shiftLeft(multiple, a.radixBits)})
	}
	return c
}

// Write writes the combination of the words from a start. The output may be none of the xs.
func (c *Combination) Write(out []uint64, xs [][]uint64, start int) {
	c.modulus.dot(c.kernels, out, nil, xs, c.weights, start, c.offset)
}

// CountOverflows writes the floor of the sum of ys[k][start+i] / moduli[k], which it rounds as Lattigo does.
func (p *Path) CountOverflows(out []uint64, ys [][]uint64, moduli []float64, start int) {
	if n := len(out); p != scalarPath {
		for k := range moduli {
			first(ys[k][start:], n)
		}
		p.words.countOverflows(first(out, n), &ys[0], &moduli[0], len(moduli), start, n)
		return
	}
	for i := range out {
		sum := 0.0
		for k, modulus := range moduli {
			sum += float64(ys[k][start+i]) / modulus
		}
		out[i] = uint64(sum)
	}
}
