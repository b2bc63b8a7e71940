package kernels

import "math/bits"

// unpackingPlan says where each of eight packed residues lies in the vector that is loaded for it.
//
// Eight residues take as many bytes as one has bits. AVX2 loads the last four from half that many bytes further on.
type unpackingPlan struct {
	low, high   [8]uint64 // the word that holds its first bit, and the next, each as the numbers of its two halves
	right, left [8]uint64 // the shifts that bring those into place
}

func planUnpacking(width, lanes int) (plan unpackingPlan) {
	halves := func(word int) uint64 { return uint64(2*word) | uint64(2*word+1)<<32 }
	for i := range 8 {
		bit := i*width - i/lanes*(width/2*8)
		plan.low[i], plan.high[i] = halves(bit/64), halves(bit/64+1)
		plan.right[i], plan.left[i] = uint64(bit%64), uint64(64-bit%64)
	}
	return plan
}

// UnpackFirst reads residues that each take as many bits as the prime has, and returns how many it has read.
//
// That is all but the last group, past which a vector would reach. On the scalar path it is none.
func (m *Modulus) UnpackFirst(out []uint64, data []byte) int {
	if m.isScalar() {
		return 0
	}
	width, count := bits.Len64(m.Q), len(out)-groupWords
	if count <= 0 || len(data) < count*width/8+8*m.path.lanes {
		return 0
	}
	m.path.words.unpack(first(out, count), &data[0], &m.unpacking.low[0], count, width, 1<<width-1)
	return count
}
