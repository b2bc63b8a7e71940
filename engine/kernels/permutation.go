package kernels

import (
	"sync"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// BlockWords is the length of a block, which stays in the fastest cache while an op makes several passes over it.
const BlockWords = 1024

// Permutation is an automorphism of transformed residues.
//
// In bit-reversed order, it makes each aligned block from one other, whatever the size of the blocks. So a vector is
// one load and one shuffle, and a key switch can permute a block while that is in the cache.
type Permutation struct {
	sources []int    // of each block
	moves   []uint64 // of each vector, as the generator describes
	places  func() []uint16
}

// NewPermutation prepares to write word index[i] at i. The index comes from a function, since it is too large to keep.
func (p *Path) NewPermutation(makeIndex func() []uint64) *Permutation {
	index, made := makeIndex(), new(Permutation)
	for start := 0; start < len(index); start += BlockWords {
		made.sources = append(made.sources, int(index[start])/BlockWords*BlockWords)
	}
	made.places = sync.OnceValue(func() (places []uint16) {
		for _, source := range makeIndex() {
			places = append(places, uint16(source%BlockWords))
		}
		return places
	})
	for start, lanes := 0, uint64(p.lanes); start < len(index) && p != scalarPath; start += p.lanes {
		move, parts := index[start]%BlockWords/lanes*lanes*8<<32, 8/lanes
		for part := range uint64(8) {
			move |= (index[uint64(start)+part/parts]%lanes*parts + part%parts) << (3 * part)
		}
		made.moves = append(made.moves, move)
	}
	return made
}

// Source returns the start of the block that becomes the block at a start.
func (p *Permutation) Source(start int) int { return p.sources[start/BlockWords] }

// Permute writes the block at a start, plus an addend that may be nil. x is the block's source, and is not the output.
func (m *Modulus) Permute(out, addend, x []uint64, p *Permutation, start int) {
	const n = BlockWords
	if !m.isScalar() {
		m.path.words.permute(first(out, n), firstOrNil(addend, n), first(x, n), &p.moves[start/m.path.lanes], n, m.Q)
		return
	}
	places, from, to := p.places()[start:start+n], (*[n]uint64)(x), (*[n]uint64)(out)
	if addend == nil {
		for i, place := range places {
			to[i] = from[place%n]
		}
		return
	}
	for i, word := range (*[n]uint64)(addend) {
		to[i] = ring.CRed(word+from[places[i]%n], m.Q)
	}
}
