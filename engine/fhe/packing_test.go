package fhe

import (
	"bytes"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestResiduesArePackedAsOneLittleEndianNumber(t *testing.T) {
	random := rand.New(rand.NewPCG(0, 0))
	for width := uint(1); width < 64; width++ {
		residues, whole := make([]uint64, 128), new(big.Int)
		for i := range slices.Backward(residues) {
			residues[i] = random.Uint64() >> (64 - width)
			whole.Lsh(whole, width).Or(whole, new(big.Int).SetUint64(residues[i]))
		}
		wanted := whole.FillBytes(make([]byte, 16*width))
		slices.Reverse(wanted)
		packed, unpacked := make([]byte, len(wanted)), make([]uint64, len(residues))
		packResidues(packed, residues, width)
		unpackResidues(wanted, unpacked, width)
		if !bytes.Equal(packed, wanted) || !slices.Equal(unpacked, residues) {
			t.Errorf("residues of %d bits are packed or unpacked wrongly", width)
		}
	}
}
