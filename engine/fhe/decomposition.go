package fhe

import (
	"math"
	"slices"

	"slotwise/engine/kernels"
)

// decomposition is the digits of a polynomial, in the order of a key's rows, ready to be taken to any prime.
type decomposition struct {
	x      poly // the polynomial itself, transformed
	level  int
	digits []digit
	loans  [][][]uint64
}

// digit is the residues of some primes, or else some bits of one residue. It is centred, which keeps the noise down.
type digit struct {
	*extension // nil for bits
	words      [][]uint64
	bits       kernels.Digit
	half       uint64
}

// roundLog2 returns the bits of the power of two nearest to a number. Lattigo gives a key its rows by those of a prime.
func roundLog2(number uint64) int { return int(math.Round(math.Log2(float64(number)))) }

// splitResidue returns the digits of one residue. The top digit takes all the bits that are left.
func splitResidue(modulus uint64, width int) (digits []digit) {
	shift := 0
	for ; shift+width < roundLog2(modulus); shift += width {
		digits = append(digits, digit{bits: kernels.Digit{Shift: shift, Mask: 1<<width - 1, Bound: 1 << width}, half: 1 << (width - 1)})
	}
	top := kernels.Digit{Shift: shift, Mask: math.MaxUint64, Bound: modulus>>shift + 1}
	return append(digits, digit{bits: top, half: modulus >> shift / 2})
}

// splitting says how a key switch decomposes. With several special primes, a digit is as many primes as those.
type splitting struct {
	digitBits int  // or 0 for whole primes
	rounds    bool // whether the lowest digit is left out
}

func (e evaluator) decompose(x poly, level int, how splitting) *decomposition {
	groups := slices.Collect(slices.Chunk(e.listPrimes(level, false), max(e.countSpecial(), 1)))
	d, digits := &decomposition{x: x, level: level, loans: make([][][]uint64, len(groups))}, make([][]digit, len(groups))
	e.forEach(len(groups), len(groups[0])*2*transformPasses, func(e evaluator, number int) {
		if m := e.moduli[number]; e.countSpecial() <= 1 && how.digitBits > 0 && how.digitBits < roundLog2(m.Q) {
			digits[number] = e.decomposeResidue(m, x[number], how.digitBits)
		} else {
			whole := e.findExtension(groups[number])
			digits[number] = []digit{{extension: whole, words: e.prepareExtension(whole, x)}}
		}
		d.loans[number] = digits[number][0].words
	})
	if d.digits = slices.Concat(digits...); how.rounds {
		d.digits = d.digits[1:]
	}
	return d
}

func (e evaluator) decomposeResidue(m *kernels.Modulus, residue []uint64, width int) []digit {
	digits, coefficients, offset := splitResidue(m.Q, width), e.borrowMany(1), uint64(0)
	for i, each := range digits {
		digits[i].words, offset = coefficients, offset+each.half<<each.bits.Shift
	}
	m.InverseTransform(coefficients[0], residue, 1)
	m.AddScalar(coefficients[0], coefficients[0], offset%m.Q)
	return digits
}

// forEachDigitBlock calls a function for each block modulo QP, with the digits modulo its prime as operands. A call
// takes about so many products with a key. It uses the decomposition up.
//
// The digits of one prime are made and used together, so they stay in the cache and the whole is never in memory.
func (e evaluator) forEachDigitBlock(d *decomposition, products int, do func(s *scratch, b block, digits [][]uint64)) {
	primes, count := e.listPrimes(d.level, true), len(d.digits)
	passes := 4 * products * (count + 2)
	e.forEach(len(primes), 2*count*transformPasses+passes, func(e evaluator, piece int) {
		prime, m := primes[piece], e.moduli[primes[piece]]
		borrowed, digits := e.borrowMany(count), make([][]uint64, count)
		e.forEach(count, transformPasses, func(e evaluator, number int) {
			digits[number] = borrowed[number]
			switch each := &d.digits[number]; {
			case each.extension == nil:
				m.TransformDigit(digits[number], each.words[0], each.bits, each.half, true)
			case each.hasSource(prime):
				digits[number] = m.ToOperand(digits[number], d.x[prime])
			default:
				e.extend(digits[number], each.extension, each.words, prime, true)
			}
		})
		e.forEachBlock(primes[piece:piece+1], passes, func(s *scratch, b block) { do(s, b, digits) })
		e.giveBack(borrowed)
	})
	for _, loan := range d.loans {
		e.giveBack(loan)
	}
}
