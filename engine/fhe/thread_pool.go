package fhe

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A smaller job takes less time than moving its words to another core.
	fewestSharedWords = 1 << 14
	// A shorter evaluation is over before helpers make up for being woken.
	timeAlone = 500 * time.Microsecond
)

// hand is the scratch space of one thread.
type hand [3][]uint64

// team spreads the independent pieces of an op over threads: its parts, primes, digits and blocks of words.
//
// Ops run in their order, so threads need no more buffers than one thread does. A piece takes microseconds, which is
// less than waking a thread, so helpers poll for as long as an evaluation lasts.
type team struct {
	hands   []hand
	current atomic.Pointer[job]
	start   time.Time     // of the first job since the last rest
	helpers chan struct{} // each helper sends one when it has stopped
}

type job struct {
	do      func(h *hand, piece int)
	taken   []atomic.Bool
	done    atomic.Int64
	failure atomic.Pointer[any] // what a piece panicked with
}

var stop = new(job)

func newTeam(threads, n int) *team {
	t := &team{hands: make([]hand, threads)}
	for i := range t.hands {
		for j := range t.hands[i] {
			t.hands[i][j] = make([]uint64, n)
		}
	}
	return t
}

// each does all the pieces, which together take about as long as one pass over so many words.
func (t *team) each(pieces, words int, do func(h *hand, piece int)) {
	if len(t.hands) == 1 || pieces == 1 || words < fewestSharedWords || t.isEarly() {
		for piece := range pieces {
			do(&t.hands[0], piece)
		}
		return
	}
	if t.helpers == nil {
		t.current.Store(nil)
		t.helpers = make(chan struct{}, len(t.hands))
		for member := 1; member < len(t.hands); member++ {
			go t.help(member, t.helpers)
		}
	}
	j := &job{do: do, taken: make([]atomic.Bool, pieces)}
	t.current.Store(j)
	t.work(j, 0)
	for j.done.Load() < int64(pieces) {
		runtime.Gosched()
	}
	if cause := j.failure.Load(); cause != nil {
		panic(*cause)
	}
}

func (t *team) isEarly() bool {
	if t.start.IsZero() {
		t.start = time.Now()
	}
	return t.helpers == nil && time.Since(t.start) < timeAlone
}

// work starts at the member's own share, whose words are likely in its cache, and then takes the others' from the end.
func (t *team) work(j *job, member int) {
	pieces := len(j.taken)
	first, last := member*pieces/len(t.hands), (member+1)*pieces/len(t.hands)
	for step := range pieces {
		piece := first + step
		if piece >= last {
			piece = (last - 1 - step + pieces) % pieces
		}
		if !j.taken[piece].Swap(true) {
			j.run(&t.hands[member], piece)
		}
	}
}

// run does one piece. It keeps a panic for the thread that waits for the job, since on any other it would end the process.
func (j *job) run(h *hand, piece int) {
	defer func() {
		if cause := recover(); cause != nil {
			kept := cause
			j.failure.Store(&kept)
		}
		j.done.Add(1)
	}()
	j.do(h, piece)
}

func (t *team) help(member int, stopped chan<- struct{}) {
	for last := (*job)(nil); last != stop; {
		if j := t.current.Load(); j != last {
			t.work(j, member)
			last = j
		} else {
			runtime.Gosched()
		}
	}
	stopped <- struct{}{}
}

// rest stops the helpers until the next job.
func (t *team) rest() {
	t.start = time.Time{}
	if t.helpers != nil {
		t.current.Store(stop)
		for range len(t.hands) - 1 {
			<-t.helpers
		}
		t.helpers = nil
	}
}
