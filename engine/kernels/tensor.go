package kernels

// Tensor writes a block of the product of two polynomials of residues, times a number. It starts at a word of each.
//
// xs has at most as many terms as ys, and room has a block for each. An output may be the input of its own number.
// The list ys is overwritten.
func (m *Modulus) Tensor(outs, xs, ys, room [][]uint64, times uint64, start int) {
	block := func(residue []uint64) []uint64 { return residue[start : start+BlockWords] }
	if m.factors == asDoubles && len(xs) == 2 && len(ys) <= 3 {
		for _, list := range [][][]uint64{outs[:len(ys)+1], xs, ys} {
			for _, residue := range list {
				block(residue) // assembly would not check its bounds
			}
		}
		kernel, c := m.dots.tensor2, m.NewFactor(times%m.Q)
		if len(ys) == 3 {
			kernel = m.dots.tensor3
		}
		kernel(&outs[0], &xs[0], &ys[0], start, BlockWords, m.Q, c.word, c.quotient)
		return
	}
	// The weights are in the opposite order, so that a term of the product is a dot with some neighbours in ys.
	weights, last := room[:len(xs)], len(xs)-1
	for i, x := range xs {
		m.ToWeight(weights[last-i], block(x), times)
	}
	for i, y := range ys {
		ys[i] = block(y)
	}
	// From the top down, no term of ys is overwritten before its last use.
	for k := len(outs) - 1; k >= 0; k-- {
		low, high := max(k-last, 0), min(k, len(ys)-1)
		m.Dot(block(outs[k]), nil, ys[low:high+1], weights[last-k+low:], 0)
	}
}
