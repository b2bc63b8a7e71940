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

// size is the bits of the nearest power of two, by which Lattigo gives a key its rows.
func size(r *ring.SubRing) int { return nearestBits(r.Modulus) }

func nearestBits(number uint64) int { return int(math.Round(math.Log2(float64(number)))) }

// digitsOf splits the residues modulo one prime. The top digit takes all the bits that are left.
func (e *evaluator) digitsOf(prime, width int) (digits []digit) {
	modulus, shift := e.rings[prime].Modulus, 0
	for ; width > 0 && shift+width < size(e.rings[prime]); shift += width {
		digits = append(digits, digit{prime, shift, 1<<width - 1, 1 << (width - 1)})
	}
	return append(digits, digit{prime, shift, math.MaxUint64, modulus >> shift / 2})
}

// decompose leaves the transformed digits of x in e.digits, in the order of a key's rows. They may share words with x.
func (e *evaluator) decompose(x poly, level, width int, roundLowDigit bool) {
	if e.special() > 1 {
		e.decomposeInGroups(x, level)
		return
	}
	var digits []digit
	offsets := make([]uint64, level+1)
	for prime := range offsets {
		for _, d := range e.digitsOf(prime, width) {
			digits, offsets[prime] = append(digits, d), offsets[prime]+d.half<<d.shift
		}
	}
	if roundLowDigit {
		digits = digits[1:]
	}
	primes := e.startDigits(x, level, len(digits), offsets)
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
	e.team.each(len(pieces), len(pieces)*transformPasses*e.n, func(_ *hand, piece int) {
		d, prime := digits[pieces[piece][0]], pieces[piece][1]
		from, out := e.coefficients[d.prime], e.digits[pieces[piece][0]][prime]
		if !d.isWhole() {
			ring.MaskVec(from, d.shift, d.mask, out)
			from = out
		}
		transformCentred(e.rings[prime], from, d.half, out)
	})
}

// decomposeInGroups makes one digit of as many primes as P has.
func (e *evaluator) decomposeInGroups(x poly, level int) {
	group := e.special()
	count := level/group + 1
	primes := e.startDigits(x, level, count, nil)
	e.team.each(count, transformPasses*e.n, func(_ *hand, number int) {
		out := e.view(e.digits[number], level, true)
		e.decomposer.DecomposeAndSplit(level, group-1, group, number, e.view(e.coefficients, level, false).Q, out.Q, out.P)
	})
	e.team.each(count*len(primes), transformPasses*e.n, func(_ *hand, piece int) {
		number, prime := piece%count, primes[piece/count]
		if words := e.digits[number][prime]; prime <= level && prime/group == number {
			copy(words, x[prime])
		} else {
			e.rings[prime].NTTLazy(words, words)
		}
	})
}

// startDigits makes room for the digits, and leaves the coefficients of x, plus any offsets, in e.coefficients.
func (e *evaluator) startDigits(x poly, level, count int, offsets []uint64) (primes []int) {
	primes, e.digits = e.primes(level, true), e.digits[:0]
	for number := range count {
		if number == len(e.digitRoom) {
			e.digitRoom = append(e.digitRoom, nil)
		}
		e.digitRoom[number] = e.grown(e.digitRoom[number], primes)
		e.digits = append(e.digits, append(poly(nil), e.digitRoom[number]...))
	}
	e.coefficients = e.grown(e.coefficients, primes[:level+1])
	e.team.each(level+1, transformPasses*e.n, func(_ *hand, prime int) {
		r, words := e.rings[prime], e.coefficients[prime]
		if r.INTT(x[prime], words); offsets != nil {
			r.AddScalar(words, offsets[prime]%r.Modulus, words)
		}
	})
	return primes
}
