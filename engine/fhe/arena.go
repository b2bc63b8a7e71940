package fhe

import (
	"sync"
	"unsafe"

	"slotwise/engine/kernels"
)

const (
	blockWords = kernels.BlockWords
	lineWords  = 8 // of the cache
	// Residues lie this far apart. A dot reads many side by side, and would else find them all in one set of the cache.
	gapWords         = 5 * lineWords
	largestSlabWords = 1 << 22
)

// allocateResidues returns so many slices of one length. They lie in one slab, and each starts a cache line.
func allocateResidues(count, words int) [][]uint64 {
	stride := words
	if words >= blockWords {
		stride += gapWords
	}
	slab, residues := make([]uint64, count*stride+lineWords), make([][]uint64, count)
	askForHugePages(slab)
	slab = slab[-uintptr(unsafe.Pointer(&slab[0]))/8%lineWords:]
	for i := range residues {
		residues[i] = slab[i*stride:][:words:words]
	}
	return residues
}

// arena lends residues. It grows to the most that were out at once, so later evaluations allocate none.
type arena struct {
	words   int       // of a residue
	scratch []scratch // by thread

	lock  sync.Mutex
	spare [][]uint64 // the last to come back is the likeliest to be in the cache
	total int
}

func newArena(n, threads int) *arena { return &arena{words: n, scratch: make([]scratch, threads)} }

// borrow gives a residue to each of the slices that is nil.
func (a *arena) borrow(residues [][]uint64, places []int) {
	a.lock.Lock()
	defer a.lock.Unlock()
	for _, place := range places {
		if residues[place] != nil {
			continue
		}
		if len(a.spare) == 0 {
			a.spare = allocateResidues(min(a.total/2+8, largestSlabWords/a.words), a.words)
			a.total += len(a.spare)
		}
		residues[place], a.spare = a.spare[len(a.spare)-1], a.spare[:len(a.spare)-1]
	}
}

// borrowMany returns so many residues.
func (a *arena) borrowMany(count int) [][]uint64 {
	residues, places := make([][]uint64, count), make([]int, 0, 16)
	for place := range count {
		places = append(places, place)
	}
	a.borrow(residues, places)
	return residues
}

// giveBack takes residues back, and leaves nil in their places.
func (a *arena) giveBack(residues [][]uint64) {
	a.lock.Lock()
	defer a.lock.Unlock()
	for place, residue := range residues {
		if residue != nil {
			a.spare, residues[place] = append(a.spare, residue), nil
		}
	}
}

// free takes back all the residues of some ciphertexts.
func (a *arena) free(ciphertexts ...*Ciphertext) {
	for _, c := range ciphertexts {
		for _, part := range c.parts {
			if part != nil {
				a.giveBack(part)
			}
		}
	}
}

// scratch is one thread's own. It lasts only until that thread's next loop, where it may take up other work.
type scratch struct {
	residue        []uint64
	packed         []byte
	blocks, babies [][]uint64
	xs, weights    [][]uint64
	_              [lineWords]uint64 // so that no two threads write to one line
}

func (s *scratch) takeResidue(n int) []uint64 {
	if s.residue == nil {
		s.residue = allocateResidues(1, n)[0]
	}
	return s.residue
}

func (s *scratch) takeBytes(count int) []byte {
	if len(s.packed) < count {
		s.packed = make([]byte, count)
	}
	return s.packed[:count]
}

func (s *scratch) takeBlocks(count int) [][]uint64 { return growBlocks(&s.blocks, count) }

// takeBabies returns blocks that are apart from those of takeBlocks.
func (s *scratch) takeBabies(count int) [][]uint64 { return growBlocks(&s.babies, count) }

func growBlocks(blocks *[][]uint64, count int) [][]uint64 {
	if len(*blocks) < count {
		*blocks = allocateResidues(count, blockWords)
	}
	return (*blocks)[:count]
}

// takeTerms returns room for the operands of a dot.
func (s *scratch) takeTerms(count int) (xs, weights [][]uint64) {
	if len(s.xs) < count {
		s.xs, s.weights = make([][]uint64, count+lineWords), make([][]uint64, count+lineWords)
	}
	return s.xs[:count], s.weights[:count]
}
