package fhe

import (
	"cmp"
	"math"
	"math/big"
	"slices"
)

// step runs one instruction. Its buffers, table and constants were looked up when the executable was loaded.
type step func()

// lifetime is when a value is in its buffer: once `from` instructions have run, and until `until` have.
type lifetime struct{ from, until int }

func (l lifetime) includes(position int) bool { return l.from <= position && position < l.until }

// program is an Executable whose numbers are resolved, for one evaluator.
type program struct {
	steps     []step
	buffers   []*Ciphertext // by the number of the value
	lifetimes []lifetime    // likewise
}

// resolver builds a program, one instruction at a time.
type resolver struct {
	program
	executable *Executable
	evaluator  *evaluator
	holders    map[*Ciphertext]int // the value that was last written to each buffer
}

// resolve checks the numbers in an executable, and turns each instruction into a call of the evaluator.
func resolve(executable *Executable, e *evaluator) (program, error) {
	r := &resolver{executable: executable, evaluator: e, holders: map[*Ciphertext]int{}}
	r.lifetimes = make([]lifetime, len(executable.Values))
	buffers := map[int]*Ciphertext{}
	for _, value := range executable.Values {
		if err := e.checkType(value.Type, 1, maxDegree); err != nil {
			return program{}, err
		}
		if buffers[value.Buffer] == nil {
			buffers[value.Buffer] = new(Ciphertext)
		}
		r.buffers = append(r.buffers, buffers[value.Buffer])
	}
	for value := range executable.Spec.Inputs {
		if _, err := r.define([]int{value}, 0); err != nil {
			return program{}, err
		}
	}
	for number := range executable.Instructions {
		instruction := &executable.Instructions[number]
		resolved, err := r.resolveInstruction(instruction)
		if err != nil {
			return program{}, FormatErrorf("instruction %d (%s): %v", number, instruction.Opcode, err)
		}
		r.steps = append(r.steps, resolved)
	}
	_, err := r.use(executable.Outputs)
	return r.program, err
}

// use returns the buffers of values that must be live after the instructions so far.
func (r *resolver) use(values []int) ([]*Ciphertext, error) {
	buffers := make([]*Ciphertext, len(values))
	for i, value := range values {
		if err := checkNumber("value", value, len(r.buffers)); err != nil {
			return nil, err
		}
		if !r.lifetimes[value].includes(len(r.steps)) {
			return nil, FormatErrorf("value %d is not in its buffer when it is read", value)
		}
		buffers[i] = r.buffers[value]
	}
	return buffers, nil
}

// define starts the lifetimes of values, ends those of the values that they overwrite, and returns their buffers.
func (r *resolver) define(values []int, position int) ([]*Ciphertext, error) {
	buffers := make([]*Ciphertext, len(values))
	for i, value := range values {
		if err := checkNumber("value", value, len(r.buffers)); err != nil {
			return nil, err
		}
		buffers[i] = r.buffers[value]
		if earlier, isHeld := r.holders[buffers[i]]; isHeld {
			r.lifetimes[earlier].until = position
		}
		r.holders[buffers[i]], r.lifetimes[value] = value, lifetime{position, math.MaxInt}
	}
	return buffers, nil
}

// arity returns how many operands and results an instruction must have.
func (in *Instruction) arity() (operands, results int) {
	switch in.Opcode {
	case "add", "sub", "mul", "square":
		return 2, 1
	case "dot":
		return max(len(in.Rows), 1), 1
	case "rotate":
		return 1, max(len(in.Shifts), 1)
	case "rotate_sum":
		return max(len(in.Shifts), 1), 1
	}
	return 1, 1
}

func (r *resolver) resolveInstruction(in *Instruction) (step, error) {
	if operands, results := in.arity(); len(in.Operands) != operands || len(in.Results) != results {
		return nil, FormatErrorf("it needs %d operands and %d results", operands, results)
	}
	operands, err := r.use(in.Operands)
	if err != nil {
		return nil, err
	}
	results, err := r.define(in.Results, len(r.steps)+1)
	if err != nil {
		return nil, err
	}
	e, out, a, b := r.evaluator, results[0], operands[0], operands[len(operands)-1]
	from, to := r.executable.Values[in.Operands[0]].Type, r.executable.Values[in.Results[0]].Type
	switch in.Opcode {
	case "copy", "drop_level", "mul_scale":
		if to.Level > from.Level {
			return nil, FormatErrorf("it cannot raise the level")
		}
		return func() { e.DropLevel(out, a, to.Level) }, nil
	case "add":
		return func() { e.Add(out, a, b) }, nil
	case "sub":
		return func() { e.Sub(out, a, b) }, nil
	case "mul", "square":
		return func() { e.Mul(out, a, b) }, nil
	case "rescale":
		return func() { e.Rescale(out, a) }, nil
	case "add_plain":
		table, err := r.resolveTable(in.Table, firstRow, false)
		return func() { e.AddPlain(out, a, table) }, err
	case "sub_plain":
		table, err := r.resolveTable(in.Table, firstRow, false)
		return func() { e.SubPlain(out, a, table) }, err
	case "dot":
		table, err := r.resolveTable(in.Table, in.Rows, true)
		return func() { e.Dot(out, table, in.Rows, operands) }, err
	case "mul_integer", "upscale", "downscale":
		factors, err := r.resolveFactors(in, from.Level)
		return func() { e.MulResidues(out, a, factors) }, err
	case "relinearize":
		err := r.checkKeys(in, []int{0}, from.Level)
		return func() { e.Relinearize(out, a, in.Keys[0], in.DigitBits) }, err
	case "rotate":
		err := r.checkKeys(in, in.Shifts, from.Level)
		return func() { e.Rotate(results, a, in.Keys, in.DigitBits, to.Extended) }, err
	case "rotate_sum":
		if err := r.checkKeys(in, in.Shifts, from.Level); err != nil {
			return nil, err
		}
		terms := groupRotations(operands, in.Keys)
		return func() { e.RotateSum(out, terms, in.DigitBits, to.Extended) }, nil
	case "bootstrap":
		return r.resolveBootstrap(in, out, a, to.Level, to.Scale/from.Scale)
	}
	return nil, FormatErrorf("there is no such opcode")
}

func (r *resolver) resolveTable(number int, rows []int, isFactor bool) (*plaintextTable, error) {
	tables := r.evaluator.plaintexts.tables
	if err := checkNumber("table", number, len(tables)); err != nil {
		return nil, err
	}
	table := &tables[number]
	if table.Factor != isFactor {
		return nil, FormatErrorf("table %d is encoded for another operation", number)
	}
	if len(rows) == 0 || slices.Min(rows) < 0 || slices.Max(rows) >= table.Rows {
		return nil, FormatErrorf("it needs rows of table %d, which has %d", number, table.Rows)
	}
	return table, nil
}

// resolveFactors returns the residues that an instruction multiplies by: those of its amount, or of the inverse.
func (r *resolver) resolveFactors(in *Instruction, level int) ([]uint64, error) {
	amount, isInteger := new(big.Int).SetString(cmp.Or(string(in.Amount), "0"), 10)
	if !isInteger {
		return nil, FormatErrorf("its amount %s is not an integer", in.Amount)
	}
	if in.Opcode == "downscale" && amount.ModInverse(amount, r.evaluator.params.RingQ().ModulusAtLevel[level]) == nil {
		return nil, FormatErrorf("its amount has no inverse")
	}
	return r.evaluator.computeResidues(amount), nil
}

// checkKeys refuses an instruction unless it names, for each shift, a key that reaches the level.
func (r *resolver) checkKeys(in *Instruction, shifts []int, level int) error {
	if len(shifts) == 0 || len(in.Keys) != len(shifts) {
		return FormatErrorf("it needs %d keys", max(len(shifts), 1))
	}
	keys := r.executable.Spec.Keys
	for i, number := range in.Keys {
		if shifts[i] == 0 && in.Opcode != "relinearize" {
			if number != noKey {
				return FormatErrorf("a shift of 0 takes no key")
			}
		} else if number < 0 || number >= len(keys) || keys[number].Shift != shifts[i] || keys[number].Level < level {
			return FormatErrorf("key %d does not serve the shift %d at level %d", number, shifts[i], level)
		}
	}
	return nil
}

// groupRotations gathers the keys of each distinct operand, which is then decomposed only once.
func groupRotations(operands []*Ciphertext, keys []int) (terms []rotations) {
	places := map[*Ciphertext]int{}
	for i, operand := range operands {
		if _, isKnown := places[operand]; !isKnown {
			places[operand], terms = len(terms), append(terms, rotations{operand: operand})
		}
		term := &terms[places[operand]]
		term.keys = append(term.keys, keys[i])
	}
	return terms
}

func (r *resolver) resolveBootstrap(in *Instruction, out, a *Ciphertext, level int, ratio float64) (step, error) {
	e, how := r.evaluator, r.executable.Spec.Parameters.Bootstrapping
	if how == nil {
		return nil, FormatErrorf("the parameters have no bootstrapping")
	}
	multiplier, err := in.Amount.Int64()
	if err != nil || multiplier < 1 {
		return nil, FormatErrorf("its amount is not a positive integer of 64 bits")
	}
	if how.Twice {
		return func() { e.BootstrapTwice(out, a, multiplier, level, ratio, how.Narrowing) }, nil
	}
	return func() { e.Bootstrap(out, a, multiplier, level, ratio) }, nil
}
