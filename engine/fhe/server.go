package fhe

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"slotwise/engine/threads"
)

// The memory that instructions may take while they run ahead of their turn: for each thread but one, and in all.
const aheadBytes, mostAheadBytes = 128 << 20, 1 << 30

// A shorter evaluation is over before other threads make up for being woken.
const shortestShared = 200 * time.Microsecond

// Server evaluates one executable, under the keys of any number of clients. It never sees a secret key.
//
// An evaluation is Begin, and then either Run, or Start and a Step for each instruction.
type Server struct {
	*context
	program
	executable *Executable
	threads    int
	arena      *arena
	tables     []plaintextTable
	late       []*plaintextTable
	clients    map[int64]*keySet
	stored     map[int64][]*storedInput // by client and input
	evaluation *evaluation              // nil if none has begun
	isShort    bool                     // whether the last Run was too short to share
}

var errNoEvaluation = errors.New("no evaluation has begun")

// NewServer loads an executable, for evaluations on so many threads. It has no tables and no keys yet.
func NewServer(executable *Executable, threads int) (*Server, error) {
	c, err := newContext(&executable.Spec)
	if err != nil {
		return nil, err
	}
	s := &Server{context: c, executable: executable, threads: max(threads, 1), clients: map[int64]*keySet{}}
	s.stored = map[int64][]*storedInput{}
	s.arena, s.tables = newArena(c.n, s.threads), make([]plaintextTable, len(executable.Tables))
	for number, table := range executable.Tables {
		if err := c.checkType(table.Type, 0, 0); err != nil {
			return nil, err
		}
		if s.tables[number] = (plaintextTable{Table: table, codec: c.codec}); table.Late {
			s.late = append(s.late, &s.tables[number])
		}
	}
	if err := s.resolve(); err != nil {
		return nil, err
	}
	if c.bootstrapping != nil {
		s.onAllThreads(func(e evaluator) { c.bootstrapping.encodeMatrices(e, c.codec.(realCodec)) })
	}
	return s, nil
}

func (s *Server) onAllThreads(do func(e evaluator)) {
	threads.Run(s.threads, func(t *threads.Thread) { do(evaluator{s.basis, s.arena, t}) })
}

// CountInputs returns how many ciphertexts Begin takes for a client: one for each input that it has not stored.
func (s *Server) CountInputs(client int64) int {
	count := len(s.spec.Inputs)
	for _, input := range s.stored[client] {
		if input != nil {
			count--
		}
	}
	return count
}

// SetTable encodes the rows of a fixed table.
func (s *Server) SetTable(number int, rows []Row) error {
	if err := checkNumber("table", number, len(s.tables)); err != nil {
		return err
	}
	table := &s.tables[number]
	if table.Late {
		return FormatErrorf("table %d is late, so it comes with each evaluation", number)
	}
	if err := s.checkRows(rows, table.Rows); err != nil {
		return err
	}
	s.onAllThreads(func(e evaluator) { e.setTable(table, rows) })
	return nil
}

// AddKey takes a client's evaluation keys one by one, in order. Key 0 starts a set that replaces any earlier one.
//
// Each takes the place of the earlier one of its number, so that two whole sets are never held at once.
func (s *Server) AddKey(client int64, number int, data []byte) error {
	if err := checkNumber("key", number, s.countKeys()); err != nil {
		return err
	}
	set := s.clients[client]
	if set == nil {
		set = &keySet{keys: make([]*key, s.countKeys())}
	}
	if number != 0 && number != set.count {
		return FormatErrorf("key %d is out of order", number)
	}
	k, err := s.readKey(number, data)
	if err != nil {
		return err
	}
	if s.permutingGains[number] > 0 {
		s.permuteRows(k)
	}
	s.abandonIfUsing(set)
	set.keys[number], set.count, s.clients[client] = k, number+1, set
	return nil
}

// DropKeys forgets the keys of a client, and its stored inputs.
func (s *Server) DropKeys(client int64) {
	s.abandonIfUsing(s.clients[client])
	delete(s.clients, client)
	delete(s.stored, client)
}

// abandonIfUsing ends an evaluation under keys that change, and lets go of them.
func (s *Server) abandonIfUsing(keys *keySet) {
	if s.evaluation != nil && s.evaluation.keys == keys {
		s.abandon()
	}
}

func (s *Server) abandon() {
	if s.evaluation != nil {
		s.evaluation.end(s.arena)
		s.evaluation = nil
	}
}

// Begin unpacks the inputs of an evaluation but for the stored ones, and takes the rows of each late table.
func (s *Server) Begin(client int64, inputs [][]byte, lateRows [][]Row) error {
	s.abandon()
	keys := s.clients[client]
	if keys == nil {
		keys = new(keySet)
	}
	if keys.count < s.countKeys() {
		return fmt.Errorf("client %d has not given all its keys", client)
	}
	if number := slices.IndexFunc(s.tables, func(table plaintextTable) bool { return !table.Late && !table.isSet }); number >= 0 {
		return fmt.Errorf("table %d has not been given", number)
	}
	if count := s.CountInputs(client); len(inputs) != count || len(lateRows) != len(s.late) {
		return FormatErrorf("an evaluation takes %d inputs and %d late tables", count, len(s.late))
	}
	for i, rows := range lateRows {
		if err := s.checkRows(rows, s.late[i].Rows); err != nil {
			return err
		}
	}
	s.evaluation = s.newEvaluation(keys, lateRows)
	err := s.takeInputs(s.listStored(client), inputs)
	if err != nil {
		s.abandon()
	}
	return err
}

// takeInputs unpacks the inputs that came with the evaluation, and any stored one that is an output as it is.
func (s *Server) takeInputs(stored []*storedInput, given [][]byte) (err error) {
	e, v := evaluator{s.basis, s.arena, nil}, s.evaluation
	v.lazy = make([]*lazyInput, len(stored))
	for value, t := range s.spec.Inputs {
		switch {
		case stored[value] == nil:
			v.values[value], err = e.unpack(given[0], t.shape())
			given = given[1:]
		case slices.Contains(s.Outputs(), value):
			v.values[value], err = e.load(stored[value], t.shape())
		default:
			v.lazy[value] = &lazyInput{storedInput: stored[value], shape: t.shape(), bytes: 8 * s.n * (t.Level + 1) * (t.Degree + 1)}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Start encodes the late tables, for an evaluation that goes step by step.
func (s *Server) Start() error { return s.advance(func(evaluator, *evaluation) {}) }

// Step runs the next instruction.
func (s *Server) Step() error {
	if s.evaluation != nil && s.evaluation.position == len(s.steps) {
		return errors.New("every instruction has run")
	}
	return s.advance(s.runNext)
}

func (s *Server) runNext(e evaluator, v *evaluation) {
	v.run(e, &s.steps[v.position])
	v.position++
}

// Run encodes the late tables and runs every instruction, side by side where it can.
//
// Unless lap is nil, it runs them one by one, and calls lap with the time of each. The first of some gathered dots has
// the time of all.
func (s *Server) Run(lap func(time.Duration)) error {
	defer func(start time.Time) { s.isShort = time.Since(start) < shortestShared }(time.Now())
	return s.advance(func(e evaluator, v *evaluation) {
		if lap == nil && v.position == 0 {
			e.thread.RunGraph(&s.graph, min((s.threads-1)*aheadBytes, mostAheadBytes), func(t *threads.Thread, number int) {
				v.run(evaluator{e.basis, e.arena, t}, &s.steps[number])
			})
			v.position = len(s.steps)
		}
		for v.position < len(s.steps) {
			before := time.Now()
			if s.runNext(e, v); lap != nil {
				lap(time.Since(before))
			}
		}
	})
}

// advance calls a function that runs instructions, once the late tables are encoded.
func (s *Server) advance(do func(e evaluator, v *evaluation)) error {
	v, a := s.evaluation, s.arena
	if v == nil {
		return errNoEvaluation
	}
	// A panic leaves values half written and residues on loan, so neither the evaluation nor the arena may outlive it.
	s.evaluation, s.arena = nil, nil
	defer func() {
		if s.arena == nil {
			s.arena = newArena(s.n, s.threads)
		}
	}()
	count := s.threads
	if s.isShort {
		count = 1
	}
	threads.Run(count, func(t *threads.Thread) {
		e := evaluator{s.basis, a, t}
		for i, rows := range v.lateRows {
			e.setTable(s.late[i], rows)
		}
		v.lateRows = nil
		do(e, v)
	})
	s.evaluation, s.arena = v, a
	return nil
}

// Outputs returns the numbers of the values that an evaluation gives.
func (s *Server) Outputs() []int { return s.executable.Outputs }

// AppendValue packs a value of the evaluation. That is live from its own step until the last that reads it.
func (s *Server) AppendValue(data []byte, value int) ([]byte, error) {
	if err := checkNumber("value", value, len(s.readers)); err != nil {
		return nil, err
	}
	t := s.executable.Values[value]
	if err := s.checkPackable(t); err != nil {
		return nil, err
	}
	switch v := s.evaluation; {
	case v == nil:
		return nil, errNoEvaluation
	case v.values[value] == nil:
		return nil, fmt.Errorf("value %d is not live", value)
	case v.values[value].shape != t.shape():
		return nil, fmt.Errorf("value %d was not computed with the type that the executable gives it", value)
	}
	return s.AppendCiphertext(data, s.evaluation.values[value]), nil
}
