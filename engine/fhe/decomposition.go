package fhe

import (
	"math"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// digit is some bits of one residue. Less its half, it is centred on zero, which keeps the noise down.
type digit struct {
	prime, shift int
	mask, half   uint64
}

func (d digit) isWhole() bool { return d.shift == 0 && d.mask == math.MaxUint64 }

// roundPrimeBits returns the bits of the power of two nearest to a prime, by which Lattigo gives a key its rows.
func roundPrimeBits(r *ring.SubRing) int { return roundLog2(r.Modulus) }

func roundLog2(number uint64) int { return int(math.Round(math.Log2(float64(number)))) }

// listDigits returns the digits that decompose the residues modulo one prime.
//
// The top digit takes all the bits that are left.
func (e *evaluator) listDigits(prime, width int) (digits []digit) {
	modulus, shift := e.rings[prime].Modulus, 0
	for ; width > 0 && shift+width < roundPrimeBits(e.rings[prime]); shift += width {
		digits = append(digits, digit{prime, shift, 1<<width - 1, 1 << (width - 1)})
	}
	return append(digits, digit{prime, shift, math.MaxUint64, modulus >> shift / 2})
}

// decompose leaves the transformed digits of x in e.digits, in the order of a key's rows. They may share words with x.
func (e *evaluator) decompose(x poly, level, width int, roundLowDigit bool) {
	if e.countSpecial() > 1 {
		e.decomposeInGroups(x, level)
		return
	}
	var digits []digit
	offsets := make([]uint64, level+1)
	for prime := range offsets {
		for _, d := range e.listDigits(prime, width) {
			digits, offsets[prime] = append(digits, d), offsets[prime]+d.half<<d.shift
		}
	}
	if roundLowDigit {
		digits = digits[1:]
	}
	primes := e.prepareDigits(x, level, len(digits), offsets)
	var pieces [][2]int
	for _, prime := range primes {
		for number, d := range digits {
			if d.prime == prime && d.isWhole() {
				e.digits[number][prime] = x[prime]
			} else {
				pieces = append(pieces, [2]int{number, prime})
			}
		}
	}
	e.pool.forEach(len(pieces), len(pieces)*transformPasses*e.n, func(_ *threadScratch, piece int) {
		d, prime := digits[pieces[piece][0]], pieces[piece][1]
		from, out := e.coefficients[d.prime], e.digits[pieces[piece][0]][prime]
		if !d.isWhole() {
			ring.MaskVec(from, d.shift, d.mask, out)
			from = out
		}
		transformCentred(e.rings[prime], from, d.half, out)
	})
}

// decomposeInGroups decomposes x into digits of as many primes as P has.
func (e *evaluator) decomposeInGroups(x poly, level int) {
	group := e.countSpecial()
	count := level/group + 1
	primes := e.prepareDigits(x, level, count, nil)
	e.pool.forEach(count, transformPasses*e.n, func(_ *threadScratch, number int) {
		out := e.viewAsQP(e.digits[number], level, true)
		e.decomposer.DecomposeAndSplit(level, group-1, group, number, e.viewAsQP(e.coefficients, level, false).Q, out.Q, out.P)
	})
	e.pool.forEach(count*len(primes), transformPasses*e.n, func(_ *threadScratch, piece int) {
		number, prime := piece%count, primes[piece/count]
		if words := e.digits[number][prime]; prime <= level && prime/group == number {
			copy(words, x[prime])
		} else {
			e.rings[prime].NTTLazy(words, words)
		}
	})
}

// prepareDigits makes room for the digits, and leaves the coefficients of x, plus any offsets, in e.coefficients.
func (e *evaluator) prepareDigits(x poly, level, count int, offsets []uint64) (primes []int) {
	primes, e.digits = e.listPrimes(level, true), e.digits[:0]
	for number := range count {
		if number == len(e.digitBuffers) {
			e.digitBuffers = append(e.digitBuffers, nil)
		}
		e.digitBuffers[number] = e.grow(e.digitBuffers[number], primes)
		e.digits = append(e.digits, append(poly(nil), e.digitBuffers[number]...))
	}
	e.coefficients = e.grow(e.coefficients, primes[:level+1])
	e.pool.forEach(level+1, transformPasses*e.n, func(_ *threadScratch, prime int) {
		r, words := e.rings[prime], e.coefficients[prime]
		if r.INTT(x[prime], words); offsets != nil {
			r.AddScalar(words, offsets[prime]%r.Modulus, words)
		}
	})
	return primes
}
