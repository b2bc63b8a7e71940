package fhe

import "time"

// stopwatch follows the ops of a program that was emitted to be watched.
type stopwatch struct {
	last  time.Time
	laps  Row    // in nanoseconds
	pause func() // if it is set, it is called after each op
}

// StartLaps forgets the laps of an earlier run.
func (s *stopwatch) StartLaps() { s.last, s.laps = time.Now(), nil }

// Lap notes the time since the last one.
func (s *stopwatch) Lap() {
	now := time.Now()
	s.last, s.laps = now, append(s.laps, uint64(now.Sub(s.last).Nanoseconds()))
	if s.pause != nil {
		s.pause()
	}
}
