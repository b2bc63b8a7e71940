package worker

import (
	"runtime"
	"runtime/metrics"
)

// Go would let garbage grow to the size of all the keys, so this much is collected whatever the size of the heap.
const maxGarbageBytes = 4 << 20

// collector collects garbage between requests, when a reply is on its way and nothing is being timed.
type collector struct{ samples [3]metrics.Sample }

func newCollector() *collector {
	return &collector{[3]metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, // live or not
		{Name: "/gc/heap/live:bytes"},                // at the last collection
		{Name: "/gc/heap/goal:bytes"},
	}}
}

// collectIfDue collects once the heap has grown by maxGarbageBytes, or half of the way to Go's goal for it.
//
// Go starts a collection of its own at 70% of the way or later, so the next request is not interrupted unless it makes
// much garbage itself. An evaluation of a small program makes kilobytes, and pays only for reading the counters.
func (c *collector) collectIfDue() {
	metrics.Read(c.samples[:])
	heap, live, goal := c.samples[0].Value.Uint64(), c.samples[1].Value.Uint64(), c.samples[2].Value.Uint64()
	if heap > live+min(maxGarbageBytes, (max(goal, live)-live)/2) {
		runtime.GC()
	}
}
