package fhe

import (
	"errors"
	"fmt"
	"time"
)

// Server evaluates one executable, under the keys of any number of clients. It never sees a secret key.
//
// An evaluation is Begin, and then either Run, or Start and a Step for each instruction.
type Server struct {
	*context
	program
	executable *Executable
	evaluator  *evaluator
	clients    map[int64]*keySet
	late       []*plaintextTable
	lateRows   [][]Row // of each late table, from Begin
	position   int     // how many instructions of this evaluation have run, or noEvaluation
}

const noEvaluation = -1

var errNoEvaluation = errors.New("no evaluation has begun")

// NewServer loads an executable, for evaluations on so many threads. It has no tables and no keys yet.
func NewServer(executable *Executable, threads int) (*Server, error) {
	c, err := newContext(&executable.Spec)
	if err != nil {
		return nil, err
	}
	s := &Server{context: c, executable: executable, clients: map[int64]*keySet{}, position: noEvaluation}
	s.evaluator = newEvaluator(c, executable.Tables, max(threads, 1))
	for number, table := range executable.Tables {
		if err := c.checkType(table.Type, 0, 0); err != nil {
			return nil, err
		}
		if table.Late {
			s.late = append(s.late, &s.evaluator.plaintexts.tables[number])
		}
	}
	if s.program, err = resolve(executable, s.evaluator); err != nil {
		return nil, err
	}
	return s, nil
}

// CountInputs returns how many ciphertexts Begin takes.
func (s *Server) CountInputs() int { return len(s.spec.Inputs) }

// SetTable encodes the rows of a fixed table.
func (s *Server) SetTable(number int, rows []Row) error {
	tables := s.evaluator.plaintexts.tables
	if err := checkNumber("table", number, len(tables)); err != nil {
		return err
	}
	if tables[number].Late {
		return FormatErrorf("table %d is late, so it comes with each evaluation", number)
	}
	if err := s.checkRows(rows, tables[number].Rows); err != nil {
		return err
	}
	defer s.evaluator.pool.stopHelpers()
	s.evaluator.plaintexts.set(&tables[number], rows)
	return nil
}

// AddKey takes a client's evaluation keys one by one, in order. Key 0 starts a set that replaces any earlier one.
func (s *Server) AddKey(client int64, number int, data []byte) error {
	if err := checkNumber("key", number, s.countKeys()); err != nil {
		return err
	}
	keys := s.clients[client]
	if keys == nil {
		keys = s.newKeySet()
	}
	if number != 0 && number != keys.count {
		return FormatErrorf("key %d is out of order", number)
	}
	if err := s.setKey(keys, number, data); err != nil {
		return err
	}
	s.clients[client] = keys
	s.abandonIfUsing(keys)
	return nil
}

// DropKeys forgets the keys of a client.
func (s *Server) DropKeys(client int64) {
	s.abandonIfUsing(s.clients[client])
	delete(s.clients, client)
}

// abandonIfUsing ends an evaluation under keys that have changed, and lets go of them.
func (s *Server) abandonIfUsing(keys *keySet) {
	if keys != nil && keys == s.evaluator.keySet {
		s.evaluator.keySet, s.position = nil, noEvaluation
	}
}

// Begin unpacks the inputs of an evaluation, and takes the rows of each late table.
func (s *Server) Begin(client int64, inputs [][]byte, lateRows [][]Row) error {
	s.position = noEvaluation
	keys := s.clients[client]
	if s.countKeys() > 0 && (keys == nil || keys.count < s.countKeys()) {
		return fmt.Errorf("client %d has not given all its keys", client)
	}
	if number := s.evaluator.plaintexts.findMissing(); number >= 0 {
		return fmt.Errorf("table %d has not been given", number)
	}
	if len(inputs) != len(s.spec.Inputs) || len(lateRows) != len(s.late) {
		return FormatErrorf("an evaluation takes %d inputs and %d late tables", len(s.spec.Inputs), len(s.late))
	}
	for i, rows := range lateRows {
		if err := s.checkRows(rows, s.late[i].Rows); err != nil {
			return err
		}
	}
	for value, t := range s.spec.Inputs {
		if err := s.unpack(inputs[value], s.buffers[value], t.shape()); err != nil {
			return err
		}
	}
	s.evaluator.keySet, s.lateRows, s.position = keys, lateRows, 0
	s.evaluator.clearTotal()
	return nil
}

// Start encodes the late tables, for an evaluation that goes step by step.
func (s *Server) Start() error { return s.advance(0, nil) }

// Step runs the next instruction.
func (s *Server) Step() error {
	if s.position == len(s.steps) {
		return errors.New("every instruction has run")
	}
	return s.advance(s.position+1, nil)
}

// Run encodes the late tables and runs every instruction. It calls lap, unless that is nil, with the time of each.
func (s *Server) Run(lap func(time.Duration)) error { return s.advance(len(s.steps), lap) }

// advance runs instructions until so many have run.
func (s *Server) advance(end int, lap func(time.Duration)) error {
	start := s.position
	if start == noEvaluation {
		return errNoEvaluation
	}
	// A panic leaves the buffers half written, and must leave no evaluation to go on with.
	s.position = noEvaluation
	defer s.evaluator.release()
	for i, rows := range s.lateRows {
		s.evaluator.plaintexts.set(s.late[i], rows)
	}
	s.lateRows = nil
	for _, run := range s.steps[start:end] {
		if lap == nil {
			run()
			continue
		}
		before := time.Now()
		run()
		lap(time.Since(before))
	}
	s.position = end
	return nil
}

// Outputs returns the numbers of the values that an evaluation gives.
func (s *Server) Outputs() []int { return s.executable.Outputs }

// AppendValue packs a value of the evaluation that is in its buffer now.
func (s *Server) AppendValue(data []byte, value int) ([]byte, error) {
	if err := checkNumber("value", value, len(s.buffers)); err != nil {
		return nil, err
	}
	t := s.executable.Values[value].Type
	if err := s.checkPackable(t); err != nil {
		return nil, err
	}
	switch {
	case s.position == noEvaluation:
		return nil, errNoEvaluation
	case !s.lifetimes[value].includes(s.position):
		return nil, fmt.Errorf("value %d is not in its buffer", value)
	case s.buffers[value].shape != t.shape():
		return nil, fmt.Errorf("value %d was not computed with the type that the executable gives it", value)
	}
	return s.AppendCiphertext(data, s.buffers[value]), nil
}
