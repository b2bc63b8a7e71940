package kernels

import (
	"math"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// scalarWords is how much of a dot the scalar path sums at once.
const scalarWords = 256

// dotScalar is a dot in Lattigo's routines. It reduces the sum only when a word could overflow.
func (m *Modulus) dotScalar(out, addend []uint64, xs, weights [][]uint64, start, shift int, offset uint64) {
	r, room := m.lattigo, math.MaxUint64/m.Q
	var sums, runs [scalarWords]uint64
	for at := 0; at < len(out); at += scalarWords {
		n := min(scalarWords, len(out)-at)
		sum, load := sums[:n], uint64(0)                 // each word of the sum is under so many moduli
		if len(xs) <= 2 && shift == 0 && addend == nil { // reducing each product is then faster
			r.MulCoeffsMontgomery(xs[0][start+at:][:n], weights[0][start+at:][:n], sum)
			if len(xs) == 2 {
				r.MulCoeffsMontgomeryThenAdd(xs[1][start+at:][:n], weights[1][start+at:][:n], sum)
			}
			copy(out[at:], sum)
			continue
		}
		for k, x := range xs {
			if load+3 > room {
				r.Reduce(sum, sum)
				load = 1
			}
			x, weight := x[start+at:][:n], weights[k][(start+at)>>shift:]
			if shift > 0 && len(weights[k]) > 1 {
				for i := range n {
					runs[i] = weights[k][(start+at+i)>>shift]
				}
				weight = runs[:]
			}
			switch isOne := len(weights[k]) == 1; {
			case isOne && k == 0:
				r.MulScalarMontgomeryLazy(x, weight[0], sum)
			case isOne:
				r.MulScalarMontgomeryLazy(x, weight[0], runs[:n])
				r.AddLazy(sum, runs[:n], sum)
			case k == 0:
				r.MulCoeffsMontgomeryLazy(x, weight[:n], sum)
			default:
				r.MulCoeffsMontgomeryLazyThenAddLazy(x, weight[:n], sum)
			}
			load += 2
		}
		// A dot has an addend or an offset, and never both.
		if addend != nil {
			r.AddLazy(sum, addend[at:at+n], sum)
		} else if offset != 0 {
			r.AddScalarLazy(sum, ring.IMForm(offset, m.Q, r.MRedConstant), sum)
		}
		r.Reduce(sum, out[at:at+n])
	}
}

// transformScalar takes words that are not reduced. A Montgomery product does too, so an operand is left so.
func (m *Modulus) transformScalar(out, x []uint64, toOperand bool) {
	if n := m.lattigo.N; toOperand {
		m.lattigo.NTTLazy(x[:n], out[:n])
	} else {
		m.lattigo.NTT(x[:n], out[:n])
	}
}

// transformDigitScalar is TransformDigit in Lattigo's routines.
func (m *Modulus) transformDigitScalar(out, x []uint64, d Digit, half uint64, toOperand bool) {
	out = out[:m.lattigo.N]
	m.lattigo.AddScalarLazy(extractScalar(out, x, d), m.Negate(half), out)
	m.transformScalar(out, out, toOperand)
}

// extractScalar returns a digit of each word of x, which it writes to out unless that is x itself.
func extractScalar(out, x []uint64, d Digit) []uint64 {
	if x = x[:len(out)]; d.Shift == 0 && d.Mask == math.MaxUint64 {
		return x
	}
	ring.MaskVec(x, d.Shift, d.Mask, out)
	return out
}
