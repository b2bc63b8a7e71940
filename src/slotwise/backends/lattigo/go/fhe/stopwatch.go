package fhe

import "time"

// stopwatch times the ops of a program that was emitted for calibration.
type stopwatch struct {
	last time.Time
	laps Row // in nanoseconds
}

// StartLaps forgets the laps of an earlier run.
func (s *stopwatch) StartLaps() { s.last, s.laps = time.Now(), nil }

// Lap notes the time since the last one.
func (s *stopwatch) Lap() {
	now := time.Now()
	s.last, s.laps = now, append(s.laps, uint64(now.Sub(s.last).Nanoseconds()))
}
