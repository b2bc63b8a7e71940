package threads

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestNestedLoopsDoEachPieceOnce(t *testing.T) {
	for _, count := range []int{1, 2, 5} {
		var done [20][30]int
		Run(count, func(thread *Thread) {
			thread.ForEach(len(done), 30*leastSharedCost, func(thread *Thread, i int) {
				thread.ForEach(len(done[i]), leastSharedCost, func(_ *Thread, j int) { done[i][j]++ })
			})
		})
		for i := range done {
			for j, times := range done[i] {
				if times != 1 {
					t.Fatalf("on %d threads, piece %d of %d is done %d times", count, j, i, times)
				}
			}
		}
	}
}

// meet returns a function that waits until so many threads are inside it.
func meet(count int) func(*Thread, int) {
	var all sync.WaitGroup
	all.Add(count)
	return func(*Thread, int) {
		all.Done()
		all.Wait()
	}
}

func TestIdleThreadsSleepAndWakeForWork(t *testing.T) {
	var independent Graph
	for range 3 {
		independent.Add(nil, 1)
	}
	Run(3, func(thread *Thread) {
		awaitSleep := func() {
			for thread.team.sleepers.Load() != 2 {
				runtime.Gosched()
			}
		}
		thread.ForEach(3, leastSharedCost, meet(3))
		awaitSleep()
		thread.RunGraph(&independent, 2, meet(3))
		awaitSleep()
		if thread.team.sleepers.Load() != 2 {
			t.Error("a thread wakes with nothing to do")
		}
	})
}

func TestTasksWaitForTheirNeedsAndKeepToTheBudget(t *testing.T) {
	const tasks, budget = 500, 3
	var g Graph
	needs, random := make([][]int, tasks), rand.New(rand.NewPCG(0, 0))
	for task := range needs {
		for range min(task, random.IntN(3)) {
			needs[task] = append(needs[task], random.IntN(task))
		}
		g.Add(needs[task], 1)
	}
	var started, done [tasks]atomic.Bool
	Run(4, func(thread *Thread) {
		thread.RunGraph(&g, budget, func(_ *Thread, task int) {
			started[task].Store(true)
			for _, needed := range needs[task] {
				if !done[needed].Load() {
					t.Errorf("task %d starts before task %d is done", task, needed)
				}
			}
			runtime.Gosched()
			ahead := 0
			for later := task + 1; later < tasks; later++ {
				if started[later].Load() {
					ahead++
				}
			}
			if ahead > budget {
				t.Errorf("%d tasks are ahead of task %d", ahead, task)
			}
			done[task].Store(true)
		})
	})
	if !done[tasks-1].Load() {
		t.Error("the last task is not done")
	}
}

func TestAPanicOnAnyThreadReachesTheCaller(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "failed" {
			t.Errorf("the caller saw %v", cause)
		}
	}()
	var g Graph
	g.Add(nil, 0)
	g.Add([]int{0}, 0)
	Run(2, func(thread *Thread) {
		thread.RunGraph(&g, 0, func(owner *Thread, task int) {
			if task > 0 {
				t.Error("a task runs after one that it needs has failed")
			}
			together := meet(2)
			owner.ForEach(2, leastSharedCost, func(thread *Thread, piece int) {
				if together(thread, piece); thread != owner {
					panic("failed")
				}
			})
		})
	})
}
