package threads

import (
	"slices"
	"sync"
)

// Graph is tasks that need the results of earlier ones. The zero Graph has none.
type Graph struct {
	needs     []int   // how many, by task
	followers [][]int // the tasks that need each
	bytes     []int
}

// Add appends a task, which takes so many bytes of memory.
func (g *Graph) Add(needs []int, bytes int) {
	for _, needed := range needs {
		g.followers[needed] = append(g.followers[needed], len(g.needs))
	}
	g.needs, g.followers, g.bytes = append(g.needs, len(needs)), append(g.followers, nil), append(g.bytes, bytes)
}

// graphRun is a call of RunGraph.
type graphRun struct {
	*Graph
	do func(t *Thread, task int)
	failure

	lock    sync.Mutex
	waiting []int // for so many tasks, by task
	ready   []int // in order
	states  []taskState
	oldest  int // the first task that is not done
	budget  int // what is left of it
}

type taskState struct{ isAhead, isDone bool }

// RunGraph calls a function for each task, on any thread. Only the first thread of a team may call it.
//
// Tasks start in their order as far as they can, since that order keeps few results alive. Those that run ahead of an
// unfinished one take at most a budget of bytes together, which bounds the memory that threads add.
func (t *Thread) RunGraph(g *Graph, budget int, do func(t *Thread, task int)) {
	if t == nil {
		for task := range g.needs {
			do(t, task)
		}
		return
	}
	r := &graphRun{Graph: g, do: do, waiting: slices.Clone(g.needs), states: make([]taskState, len(g.needs)), budget: budget}
	for task, count := range g.needs {
		if count == 0 {
			r.ready = append(r.ready, task)
		}
	}
	t.team.graph.Store(r)
	t.workUntil(r.isDone, t.takeAnyWork)
	r.raise()
}

func (r *graphRun) isDone() bool {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.oldest == len(r.needs)
}

// runReadyTask does the first task that is ready, if the budget allows.
func (r *graphRun) runReadyTask(t *Thread) bool {
	task, isFound, isMore := r.take()
	if !isFound {
		return false
	}
	if isMore {
		t.team.share()
	}
	r.call(r.do, t, task)
	if r.finish(task) {
		t.team.announce()
	}
	return true
}

func (r *graphRun) canStart() bool {
	return len(r.ready) > 0 && (r.ready[0] == r.oldest || r.bytes[r.ready[0]] <= r.budget)
}

func (r *graphRun) take() (task int, isFound, isMore bool) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if !r.canStart() {
		return 0, false, false
	}
	task, r.ready = r.ready[0], r.ready[1:]
	if task != r.oldest {
		r.states[task].isAhead = true
		r.budget -= r.bytes[task]
	}
	return task, true, r.canStart()
}

// finish returns whether the task was the last. Otherwise its thread goes on to the next, and shares any more.
func (r *graphRun) finish(task int) bool {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.states[task].isDone = true
	for ; r.oldest < len(r.states) && r.states[r.oldest].isDone; r.oldest++ {
		if r.states[r.oldest].isAhead {
			r.budget += r.bytes[r.oldest]
		}
	}
	for _, follower := range r.followers[task] {
		if r.waiting[follower]--; r.waiting[follower] == 0 {
			place, _ := slices.BinarySearch(r.ready, follower)
			r.ready = slices.Insert(r.ready, place, follower)
		}
	}
	return r.oldest == len(r.states)
}
