package fhe

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A smaller job takes less time than moving its words to another core.
	minSharedWords = 1 << 14
	// A shorter evaluation is over before helpers make up for being woken.
	minTimeToShare = 500 * time.Microsecond
)

// threadScratch is the scratch space of one thread.
type threadScratch [3][]uint64

// threadPool spreads the independent pieces of an op over threads: its parts, primes, digits and blocks of words.
//
// Ops run in their order, so threads need no more buffers than one thread does. A piece takes microseconds, which is
// less than waking a thread, so helpers poll for as long as an evaluation lasts.
type threadPool struct {
	scratch []threadScratch
	current atomic.Pointer[job]
	start   time.Time     // of the first job since the helpers last stopped
	helpers chan struct{} // each helper sends one when it has stopped
}

type job struct {
	do      func(scratch *threadScratch, piece int)
	taken   []atomic.Bool
	done    atomic.Int64
	failure atomic.Pointer[any] // what a piece panicked with
}

// stopJob tells the helpers to stop.
var stopJob = new(job)

func newThreadPool(threads, n int) *threadPool {
	t := &threadPool{scratch: make([]threadScratch, threads)}
	for i := range t.scratch {
		for j := range t.scratch[i] {
			t.scratch[i][j] = make([]uint64, n)
		}
	}
	return t
}

// forEach calls a function for each piece. Together the calls take about as long as one pass over so many words.
func (t *threadPool) forEach(pieces, words int, do func(scratch *threadScratch, piece int)) {
	if len(t.scratch) == 1 || pieces == 1 || words < minSharedWords || t.isEarly() {
		for piece := range pieces {
			do(&t.scratch[0], piece)
		}
		return
	}
	if t.helpers == nil {
		t.current.Store(nil)
		t.helpers = make(chan struct{}, len(t.scratch))
		for thread := 1; thread < len(t.scratch); thread++ {
			go t.pollForJobs(thread, t.helpers)
		}
	}
	j := &job{do: do, taken: make([]atomic.Bool, pieces)}
	t.current.Store(j)
	t.takePieces(j, 0)
	for j.done.Load() < int64(pieces) {
		runtime.Gosched()
	}
	if cause := j.failure.Load(); cause != nil {
		panic(*cause)
	}
}

// isEarly returns whether the evaluation is still too young to wake helpers for.
func (t *threadPool) isEarly() bool {
	if t.start.IsZero() {
		t.start = time.Now()
	}
	return t.helpers == nil && time.Since(t.start) < minTimeToShare
}

// takePieces runs the pieces of a job that no other thread has taken.
//
// It starts at the thread's share, whose words are likely in its cache, and then takes the others' from the end.
func (t *threadPool) takePieces(j *job, thread int) {
	pieces := len(j.taken)
	first, last := thread*pieces/len(t.scratch), (thread+1)*pieces/len(t.scratch)
	for step := range pieces {
		piece := first + step
		if piece >= last {
			piece = (last - 1 - step + pieces) % pieces
		}
		if !j.taken[piece].Swap(true) {
			j.run(&t.scratch[thread], piece)
		}
	}
}

// run does one piece.
//
// It keeps a panic for the thread that waits for the job, since on any other it would end the process.
func (j *job) run(scratch *threadScratch, piece int) {
	defer func() {
		if cause := recover(); cause != nil {
			kept := cause
			j.failure.Store(&kept)
		}
		j.done.Add(1)
	}()
	j.do(scratch, piece)
}

func (t *threadPool) pollForJobs(thread int, stopped chan<- struct{}) {
	for last := (*job)(nil); last != stopJob; {
		if j := t.current.Load(); j != last {
			t.takePieces(j, thread)
			last = j
		} else {
			runtime.Gosched()
		}
	}
	stopped <- struct{}{}
}

// stopHelpers stops the helpers until the next job.
func (t *threadPool) stopHelpers() {
	t.start = time.Time{}
	if t.helpers != nil {
		t.current.Store(stopJob)
		for range len(t.scratch) - 1 {
			<-t.helpers
		}
		t.helpers = nil
	}
}
