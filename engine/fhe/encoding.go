package fhe

import (
	"math"
	"math/big"

	"slotwise/engine/kernels"
)

const (
	limbBits  = 58
	limbRadix = 1 << limbBits
)

// coefficients is a polynomial over the integers, on its way from slots to residues.
//
// Slots that repeat make a polynomial in a power of X. It is kept in that subring, and its transform is runs of equal
// words, of which a factor keeps one each.
type coefficients struct {
	limbs    [][]uint64 // the lowest first
	bias     uint64     // is added to each limb, which then lies between 0 and the bound
	bound    uint64
	divisor  uint64           // of the whole, modulo each prime
	combiner kernels.Combiner // for which the limbs are prepared
	kept     int              // the length of an encoded residue
}

// newCoefficients rounds numbers of any size, times a scale. They stand at even distances in a subring of degree kept.
func newCoefficients(values []float64, scale float64, kept int) coefficients {
	largest := 0.0
	for i, value := range values {
		values[i] = math.Round(value * scale)
		largest = max(largest, math.Abs(values[i]))
	}
	if math.IsNaN(largest) || math.IsInf(largest, 0) {
		panic("a plaintext is not finite")
	}
	_, bits := math.Frexp(largest)
	c := coefficients{limbs: make([][]uint64, max(bits-1, 0)/limbBits+1), bias: limbRadix, bound: 2 * limbRadix, divisor: 1, kept: kept}
	degree := max(kept, blockWords)
	gap := degree / len(values)
	for number := len(c.limbs) - 1; number >= 0; number-- {
		limb, unit := make([]uint64, degree), math.Ldexp(1, number*limbBits)
		for i := range limb {
			limb[i] = c.bias
		}
		for i, value := range values {
			whole := int64(value / unit)
			limb[i*gap], values[i] = uint64(whole)+c.bias, value-float64(whole)*unit
		}
		c.limbs[number] = limb
	}
	return c
}

// countKept returns the length of an encoded residue, for a polynomial of so many coefficients in a ring of degree n.
func countKept(count, n int, isFactor bool) int {
	if !isFactor || n/count < kernels.ShortestRun {
		return n
	}
	return count
}

// prepare readies the limbs for the primes of a basis, in place.
func (c coefficients) prepare(b *basis) coefficients {
	c.combiner = b.path.NewCombiner(max(c.bound, b.largestPrime))
	for _, limb := range c.limbs {
		c.combiner.Prepare(limb)
	}
	return c
}

// transform writes the residue modulo one prime, as a weight if it is a factor.
func (c coefficients) transform(out []uint64, m *kernels.Modulus, isFactor bool) {
	multiples, multiple, bias := make([]uint64, len(c.limbs)), uint64(1), uint64(0)
	if c.divisor != 1 {
		multiple = m.Invert(c.divisor)
	}
	if isFactor {
		multiple = m.Mul(multiple, m.Radix())
	}
	for number := range multiples {
		bias = (bias + m.Mul(multiple, c.bias)) % m.Q
		multiples[number], multiple = multiple, m.Mul(multiple, limbRadix)
	}
	degree, words := len(c.limbs[0]), out
	if len(out) < degree {
		words = make([]uint64, degree)
	}
	c.combiner.NewCombination(m, multiples, m.Negate(bias)).Write(words, c.limbs)
	m.Subring(degree).Transform(words, words)
	if run := degree / len(out); run > 1 {
		for i := range out {
			out[i] = words[i*run]
		}
	}
	if isFactor {
		m.FinishWeight(out, out)
	}
}

// encodeRows returns the residues of some polynomials of one length, in memory of their own.
func (e evaluator) encodeRows(count int, primes []int, isFactor bool, find func(row int) coefficients) []poly {
	if count == 0 {
		return nil
	}
	first, encoded := find(0), make([]poly, count)
	residues := allocateResidues(count*len(primes), first.kept)
	e.forEach(count, 2*len(primes)*transformPasses, func(e evaluator, row int) {
		c := first
		if encoded[row] = make(poly, len(e.moduli)); row > 0 {
			c = find(row)
		}
		for i, prime := range primes {
			encoded[row][prime] = residues[row*len(primes)+i]
		}
		e.transformAll(encoded[row], c, primes, isFactor)
	})
	return encoded
}

func (e evaluator) transformAll(out poly, c coefficients, primes []int, isFactor bool) {
	c = c.prepare(e.basis)
	e.forEach(len(primes), transformPasses, func(e evaluator, i int) { c.transform(out[primes[i]], e.moduli[primes[i]], isFactor) })
}

// encodeScalar encodes one number for all slots. That is a constant polynomial, so one word stands for each residue.
func (b *basis) encodeScalar(value float64, isFactor bool) poly {
	whole, encoded := roundToInteger(value), make(poly, len(b.moduli))
	for prime, m := range b.moduli {
		if encoded[prime] = []uint64{reduce(whole, m)}; isFactor {
			encoded[prime] = m.NewScalarWeight(encoded[prime][0])
		}
	}
	return encoded
}

func isScalar(encoded poly) bool { return len(encoded[0]) == 1 }

func roundToInteger(value float64) *big.Int {
	whole, _ := big.NewFloat(math.Round(value)).Int(nil)
	return whole
}

// toFloats returns the coefficients of a transformed polynomial, centred on zero. It overwrites the polynomial.
//
// It finds their digits in the mixed radix of the primes, each centred too. So a small number has small digits of high
// weight, and floats lose nothing to cancellation.
func (b *basis) toFloats(p poly) []float64 {
	lifted, values := make([]uint64, b.n), make([]float64, b.n)
	for prime, residue := range p {
		m := b.moduli[prime]
		m.InverseTransform(residue, residue, 1)
		for lower, digit := range p[:prime] {
			radix := b.moduli[lower].Q
			m.Lift(lifted, digit, kernels.WholeWord(radix), m.Negate(radix/2))
			m.ScaleDifference(residue, residue, lifted, m.NewFactor(m.Invert(radix)))
		}
		m.AddScalar(residue, residue, m.Q/2)
	}
	for prime := len(p) - 1; prime >= 0; prime-- {
		radix := b.moduli[prime].Q
		for i, digit := range p[prime] {
			values[i] = values[i]*float64(radix) + float64(int64(digit-radix/2))
		}
	}
	return values
}
