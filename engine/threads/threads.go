// Package threads spreads an evaluation over cores: independent tasks run side by side, and a thread with no task takes
// pieces of another's.
//
// A piece can take less time than waking a thread does. So an idle thread polls for a moment before it sleeps.
package threads

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const pollingTime = 200 * time.Microsecond

// team is the threads of one call of Run.
type team struct {
	threads []*Thread
	graph   atomic.Pointer[graphRun]
	hire    sync.Once // starts the helpers, when there is first something to share
	isOver  atomic.Bool

	news     atomic.Uint64 // counts the events that a waiting thread may care about
	sleepers atomic.Int32
	alarm    *sync.Cond
}

// Thread is one thread of a team. A nil Thread works alone.
type Thread struct {
	team   *team
	number int
	loops  [deepestLoop]atomic.Pointer[loop] // those that it is inside, the outermost first
	depth  int
}

// Run calls a function on the first of so many threads. The others help it, and end when it returns.
func Run(count int, do func(t *Thread)) {
	if count <= 1 {
		do(nil)
		return
	}
	team := &team{alarm: sync.NewCond(new(sync.Mutex))}
	for number := range count {
		team.threads = append(team.threads, &Thread{team: team, number: number})
	}
	defer func() {
		team.isOver.Store(true)
		team.announce()
	}()
	do(team.threads[0])
}

// Number tells the threads of a team apart. It counts from 0.
func (t *Thread) Number() int {
	if t == nil {
		return 0
	}
	return t.number
}

// share tells the team that there is new work.
func (team *team) share() {
	team.hire.Do(func() {
		for _, helper := range team.threads[1:] {
			go helper.workUntil(team.isOver.Load, helper.takeAnyWork)
		}
	})
	team.announce()
}

func (team *team) announce() {
	if team.news.Add(1); team.sleepers.Load() > 0 {
		team.alarm.L.Lock()
		team.alarm.Broadcast()
		team.alarm.L.Unlock()
	}
}

// takeAnyWork does a task or else a piece, if there is one. A whole task shares less between cores.
func (t *Thread) takeAnyWork() bool {
	g := t.team.graph.Load()
	return g != nil && g.runReadyTask(t) || t.stealPiece(anyCost)
}

// workUntil works and waits in turns. Whoever makes it done must then announce that.
func (t *Thread) workUntil(isDone, work func() bool) {
	for {
		seen := t.team.news.Load()
		if isDone() {
			return
		}
		if !work() {
			t.team.awaitNews(seen)
		}
	}
}

func (team *team) awaitNews(seen uint64) {
	for start := time.Now(); time.Since(start) < pollingTime; runtime.Gosched() {
		for range 1000 {
			if team.news.Load() != seen {
				return
			}
		}
	}
	team.alarm.L.Lock()
	defer team.alarm.L.Unlock()
	team.sleepers.Add(1)
	defer team.sleepers.Add(-1)
	for team.news.Load() == seen {
		team.alarm.Wait()
	}
}

// failure keeps a panic for the thread that waits for the work, since on any other it would end the process.
type failure struct{ cause atomic.Pointer[any] }

func (f *failure) call(do func(*Thread, int), t *Thread, number int) {
	defer func() {
		if cause := recover(); cause != nil {
			kept := cause
			f.cause.CompareAndSwap(nil, &kept)
		}
	}()
	if f.cause.Load() == nil {
		do(t, number)
	}
}

func (f *failure) raise() {
	if cause := f.cause.Load(); cause != nil {
		panic(*cause)
	}
}
