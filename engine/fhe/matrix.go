package fhe

import (
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/common/lintrans"
)

// logBabyRatio is the logarithm of how many more baby steps than giant steps a matrix has, at most.
const logBabyRatio = 1

// matrix is a factor of the Fourier transform, as baby steps and giant steps at one level.
//
// Baby steps share one decomposition, so each needs a key. Giant steps cost the same either way, so they follow Horner's
// rule and need only two: one to each side.
type matrix struct {
	dftFactor
	level  int
	babies []int // their shifts
	giant  int   // the shift of one step
	// The sums of baby steps are numbered from the leftmost. The one at the centre takes no giant step.
	sums, centre int
	diagonals    [][]poly // by sum and baby step, with nil for zero. They are shifted to undo their giant steps.
}

func planMatrix(f dftFactor, level int) *matrix {
	offsets := f.listDiagonals()
	m := &matrix{dftFactor: f, level: level}
	m.giant = max(lintrans.FindBestBSGSRatio(offsets, f.period, logBabyRatio), offsets[1])
	for shift := 0; shift < m.giant; shift += offsets[1] {
		m.babies = append(m.babies, shift)
	}
	_, giants, _ := lintrans.BSGSIndex(offsets, f.period, m.giant)
	m.sums = len(giants)
	for number, shift := range giants {
		if shift != number*m.giant {
			m.centre++
		}
	}
	return m
}

// listShifts returns those that need keys, modulo the period.
func (m *matrix) listShifts() []int {
	shifts := slices.Clone(m.babies[1:])
	if m.sums > m.centre+1 {
		shifts = append(shifts, m.giant)
	}
	if m.centre > 0 {
		shifts = append(shifts, m.period-m.giant)
	}
	return shifts
}

// encode encodes the matrix times a number, at the scale of the prime that it takes.
func (m *matrix) encode(e evaluator, c realCodec, times float64) {
	values, offsets := m.computeDiagonals(times), m.listDiagonals()
	encoded := e.encodeRows(len(offsets), e.listPrimes(m.level, true), true, func(row int) coefficients {
		diagonal := values[offsets[row]]
		split := -(offsets[row] - offsets[row]%m.giant) & (len(diagonal) - 1)
		return c.encodeSlots(slices.Concat(diagonal[split:], diagonal[:split]), float64(e.moduli[m.level].Q), true)
	})
	m.diagonals = make([][]poly, m.sums)
	for sum := range m.diagonals {
		m.diagonals[sum] = make([]poly, len(m.babies))
		for baby, shift := range m.babies {
			if row, isThere := slices.BinarySearch(offsets, ((sum-m.centre)*m.giant+shift)&(m.period-1)); isThere {
				m.diagonals[sum][baby] = encoded[row]
			}
		}
	}
}

// apply returns the matrix times a, rescaled. It uses a up.
func (b bootstrapper) apply(m *matrix, a *Ciphertext) *Ciphertext {
	sums := b.sumBabySteps(m, a)
	b.free(a)
	takeStep := func(from, to, shift int) {
		b.addRotations(sums[to], rotations{sums[from], []*key{b.findRotation(shift)}}, splitting{})
		b.free(sums[from])
	}
	for sum := 0; sum < m.centre; sum++ {
		takeStep(sum, sum+1, m.period-m.giant)
	}
	for sum := m.sums - 1; sum > m.centre; sum-- {
		takeStep(sum, sum-1, m.giant)
	}
	b.Rescale(sums[m.centre], sums[m.centre])
	return sums[m.centre]
}

// sumBabySteps returns each sum of rotations of a times diagonals, extended.
//
// It rotates one block at a time, and multiplies while that is in the cache. So no whole rotation is ever in memory.
func (b bootstrapper) sumBabySteps(m *matrix, a *Ciphertext) []*Ciphertext {
	keys, sums := make([]*key, len(m.babies)), make([]*Ciphertext, m.sums)
	for baby := 1; baby < len(keys); baby++ {
		keys[baby] = b.findRotation(m.babies[baby])
	}
	for number := range sums {
		sums[number] = b.newCiphertext(shape{1, a.level, true})
	}
	b.forEachRotationBlock(a, keys, splitting{}, func(s *scratch, at block, digits [][]uint64) {
		blocks := s.takeBabies(2 * len(keys))
		for baby := range keys {
			addRotatedBlock(blockSum{words: [2][]uint64(blocks[2*baby:])}, s, a, keys[baby:baby+1], digits, at)
		}
		for number, sum := range sums {
			for part := range 2 {
				xs, weights := s.takeTerms(len(keys))
				xs, weights = xs[:0], weights[:0]
				for baby, diagonal := range m.diagonals[number] {
					if diagonal != nil {
						xs, weights = append(xs, blocks[2*baby+part]), append(weights, at.ofWeight(diagonal, b.n))
					}
				}
				at.Dot(at.of(sum.parts[part]), nil, xs, weights, 0)
			}
		}
	})
	return sums
}

// ofWeight is `of` for a weight that may keep one word for each run.
func (b block) ofWeight(p poly, n int) []uint64 {
	run := n / len(p[b.prime])
	return p[b.prime][b.start/run:][:max(blockWords/run, 1)]
}
