package fhe

import (
	"slices"
	"sync/atomic"
)

// evaluation is one run of a program.
//
// A value lives until the last step that reads it has run, so threads need not wait for each other's memory. One that
// nothing reads lives to the end, as an output does.
type evaluation struct {
	keys     *keySet
	values   []*Ciphertext // nil unless live
	unread   []atomic.Int32
	lateRows [][]Row // of each late table, until they are encoded
	position int     // how many steps have run

	lazy         []*lazyInput // by input, and nil for one that came with the evaluation
	waitingBytes atomic.Int64 // of those that are unpacked, and wait for a reader
}

func (p *program) newEvaluation(keys *keySet, lateRows [][]Row) *evaluation {
	v := &evaluation{keys: keys, lateRows: lateRows}
	v.values, v.unread = make([]*Ciphertext, len(p.readers)), make([]atomic.Int32, len(p.readers))
	for value, readers := range p.readers {
		v.unread[value].Store(readers)
	}
	return v
}

// run does one step. Other steps may run at the same time, if they do not need this one.
func (v *evaluation) run(e evaluator, s *step) {
	if s.dots != nil && v.countFitting(s.reads) < len(s.reads) {
		v.runDotsInPieces(e, s)
		return
	}
	v.acquire(e, s.reads)
	operands := make([]*Ciphertext, len(s.Operands))
	for i, value := range s.Operands {
		operands[i] = v.values[value]
	}
	var results []*Ciphertext
	if s.compute != nil {
		results = s.compute(e, operands, v.keys.keys)
	} else {
		results = []*Ciphertext{v.takeOver(s.Operands)}
		s.writeInPlace(e, results[0], operands[0], operands[len(operands)-1])
	}
	for i, value := range s.Results {
		v.values[value] = results[i]
	}
	v.release(e, s.reads, results)
}

// release ends a step's use of some values, and drops those that nothing else will read.
func (v *evaluation) release(e evaluator, values []int, results []*Ciphertext) {
	for _, value := range values {
		if v.isLazy(value) {
			v.releaseLazy(e, value, results)
		} else if v.unread[value].Add(-1) == 0 {
			v.drop(e, value, results)
		}
	}
}

// drop gives a value's memory back, unless one of a step's results has taken it over.
func (v *evaluation) drop(e evaluator, value int, results []*Ciphertext) {
	if !slices.Contains(results, v.values[value]) {
		e.free(v.values[value])
	}
	v.values[value] = nil
}

// takeOver returns an operand that has no other reader left, or else a new ciphertext.
func (v *evaluation) takeOver(operands []int) *Ciphertext {
	for _, value := range operands {
		if v.unread[value].Load() == 1 {
			return v.values[value]
		}
	}
	return new(Ciphertext)
}

// end gives back the values that are still live.
func (v *evaluation) end(a *arena) {
	for _, value := range v.values {
		if value != nil {
			a.free(value)
		}
	}
}
