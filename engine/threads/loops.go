package threads

import (
	"math"
	"sync/atomic"
)

const (
	// A loop of a smaller cost takes less time than moving its words to another core.
	leastSharedCost = 1 << 15
	deepestLoop     = 6
	anyCost         = math.MaxInt
)

// loop is a call of ForEach.
//
// Its owner takes pieces from the front, and others from the back. So from one loop to the next, a thread tends to get
// the words that are in its cache.
type loop struct {
	do         func(t *Thread, piece int)
	cost       int           // of a piece
	open       atomic.Uint64 // the first piece that is not taken, and in the high half the end of those
	unfinished atomic.Int32
	failure
}

// ForEach calls a function for each piece, on any thread. A piece costs about one pass over so many words.
//
// While it waits for the last pieces, this thread takes cheaper ones from other loops.
func (t *Thread) ForEach(pieces, cost int, do func(t *Thread, piece int)) {
	if t == nil || pieces <= 1 || pieces*cost < leastSharedCost || t.depth == deepestLoop {
		for piece := range pieces {
			do(t, piece)
		}
		return
	}
	l := &loop{do: do, cost: cost}
	l.open.Store(uint64(pieces) << 32)
	l.unfinished.Store(int32(pieces))
	t.loops[t.depth].Store(l)
	t.depth++
	t.team.share()
	for l.runPiece(t, true) {
	}
	t.depth--
	t.loops[t.depth].Store(nil)
	t.workUntil(func() bool { return l.unfinished.Load() == 0 }, func() bool { return t.stealPiece(cost) })
	l.raise()
}

// runPiece does a piece, if one is left.
func (l *loop) runPiece(t *Thread, isOwner bool) bool {
	for {
		open := l.open.Load()
		front, end := open&math.MaxUint32, open>>32
		if front == end {
			return false
		}
		piece, rest := front, open+1
		if !isOwner {
			piece, rest = end-1, open-1<<32
		}
		if l.open.CompareAndSwap(open, rest) {
			if l.call(l.do, t, int(piece)); l.unfinished.Add(-1) == 0 && !isOwner {
				t.team.announce()
			}
			return true
		}
	}
}

// stealPiece does a piece of another thread's loop, if there is one under a cost. It prefers outer loops.
func (t *Thread) stealPiece(limit int) bool {
	threads := t.team.threads
	for depth := range deepestLoop {
		for step := 1; step < len(threads); step++ {
			l := threads[(t.number+step)%len(threads)].loops[depth].Load()
			if l != nil && l.cost < limit && l.runPiece(t, false) {
				return true
			}
		}
	}
	return false
}
