package fhe

import (
	"math"
	"math/cmplx"
	"slices"
)

// dftFactor is some neighbouring stages of the special Fourier transform between slots and coefficients, as one matrix.
//
// A stage crosses the two halves of each group of slots. The coefficients stay in bit-reversed order, which the sine
// does not mind. The factors are Lattigo's, so the keys that Lattigo would use serve them too.
type dftFactor struct {
	groups  []int // the slots in a group, for each stage in its turn
	period  int
	toSlots bool
}

// factorDFT shares the stages out over so many matrices. Those with the larger groups get any more.
func factorDFT(period, count int, toSlots bool) (factors []dftFactor) {
	for group := period; count > 0; count-- {
		f := dftFactor{period: period, toSlots: toSlots}
		for range (roundLog2(uint64(group)) + count - 1) / count {
			f.groups, group = append(f.groups, group), group/2
		}
		factors = append(factors, f)
	}
	if !toSlots {
		slices.Reverse(factors)
		for _, f := range factors {
			slices.Reverse(f.groups)
		}
	}
	return factors
}

// listDiagonals returns the offsets of the diagonals that are not zero, modulo the period and in order.
func (f dftFactor) listDiagonals() (offsets []int) {
	stride, largest := slices.Min(f.groups)/2, slices.Max(f.groups)
	for offset := 0; offset < f.period; offset += stride {
		if offset < largest || offset > f.period-largest {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// computeDiagonals returns one period of each diagonal of the matrix times a number. That is as long as the largest group.
func (f dftFactor) computeDiagonals(times float64) map[int][]complex128 {
	length := slices.Max(f.groups)
	diagonals := map[int][]complex128{0: slices.Repeat([]complex128{complex(times, 0)}, length)}
	for _, group := range f.groups {
		product, half := map[int][]complex128{}, group/2
		for side, stage := range f.computeStage(group) {
			shift := (side - 1) * half
			for offset, diagonal := range diagonals {
				offset = (offset + shift) & (f.period - 1)
				if product[offset] == nil {
					product[offset] = make([]complex128, length)
				}
				for i, sum := range product[offset] {
					product[offset][i] = sum + stage[i&(group-1)]*diagonal[(i+shift)&(length-1)]
				}
			}
		}
		diagonals = product
	}
	return diagonals
}

// computeStage returns the diagonals below the main one, on it and above it.
func (f dftFactor) computeStage(group int) [3][]complex128 {
	below, main, above := make([]complex128, group), make([]complex128, group), make([]complex128, group)
	for i, half, power := 0, group/2, 1; i < half; i, power = i+1, power*5%(4*group) {
		root := cmplx.Rect(1, math.Pi*float64(power)/float64(2*group))
		if f.toSlots {
			main[i], above[i], below[half+i], main[half+i] = 1, 1, cmplx.Conj(root), -cmplx.Conj(root)
		} else {
			main[i], above[i], below[half+i], main[half+i] = 1, root, 1, -root
		}
	}
	return [3][]complex128{below, main, above}
}
