package fhe

import (
	"cmp"
	"math/big"
	"slices"

	"slotwise/engine/kernels"
)

// resolver builds a program, one instruction at a time.
type resolver struct {
	*Server
	authors map[int]int // the step that gives each value so far, or -1 for an input
}

// resolve checks the numbers in the executable, and turns each instruction into a call of the evaluator.
func (s *Server) resolve() error {
	r, x := resolver{s, map[int]int{}}, s.executable
	for _, t := range x.Values {
		if err := s.checkType(t, 1, maxDegree); err != nil {
			return err
		}
	}
	s.permutingGains = map[int]int{}
	for value := range x.Spec.Inputs {
		if err := r.define([]int{value}, -1); err != nil {
			return err
		}
	}
	for number := range x.Instructions {
		if err := r.addStep(&x.Instructions[number]); err != nil {
			return FormatErrorf("instruction %d (%s): %v", number, x.Instructions[number].Opcode, err)
		}
	}
	if err := r.checkDefined(x.Outputs); err != nil {
		return err
	}
	s.gatherDots(r.authors)
	s.link()
	return nil
}

func (r resolver) checkDefined(values []int) error {
	for _, value := range values {
		if _, isDefined := r.authors[value]; !isDefined {
			return FormatErrorf("value %d is read before it is computed", value)
		}
	}
	return nil
}

func (r resolver) define(values []int, author int) error {
	for _, value := range values {
		if err := checkNumber("value", value, len(r.executable.Values)); err != nil {
			return err
		}
		if _, isDefined := r.authors[value]; isDefined {
			return FormatErrorf("value %d is computed twice", value)
		}
		r.authors[value] = author
	}
	return nil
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

// operandDegrees holds the opcodes that take operands of one degree only.
var operandDegrees = map[string]int{"dot": 1, "rotate": 1, "rotate_sum": 1, "rescale": 1, "bootstrap": 1, "relinearize": 2}

func (r resolver) checkDegrees(in *Instruction) error {
	for _, value := range in.Operands {
		if degree, isFixed := operandDegrees[in.Opcode]; isFixed && r.executable.Values[value].Degree != degree {
			return FormatErrorf("it needs operands of degree %d", degree)
		}
	}
	return nil
}

func (r resolver) addStep(in *Instruction) error {
	if operands, results := in.arity(); len(in.Operands) != operands || len(in.Results) != results {
		return FormatErrorf("it needs %d operands and %d results", operands, results)
	}
	s, err := step{Instruction: *in}, r.checkDefined(in.Operands)
	if err == nil {
		err = r.checkDegrees(in)
	}
	if err == nil {
		err = r.define(in.Results, len(r.steps))
	}
	if err == nil {
		err = r.resolveOp(&s, r.executable.Values[in.Operands[0]], r.executable.Values[in.Results[0]])
	}
	r.steps = append(r.steps, s)
	return err
}

func (r resolver) resolveOp(s *step, from, to Type) (err error) {
	how := splitting{s.DigitBits, r.spec.Parameters.Rounds}
	switch s.Opcode {
	case "copy", "drop_level", "mul_scale":
		if to.Level > from.Level {
			return FormatErrorf("it cannot raise the level")
		}
		s.writeInPlace = func(e evaluator, out, a, _ *Ciphertext) { e.DropLevel(out, a, to.Level) }
	case "add":
		s.writeInPlace = evaluator.Add
	case "sub":
		s.writeInPlace = evaluator.Sub
	case "mul", "square":
		r.resolveProduct(s)
	case "rescale":
		s.writeInPlace = func(e evaluator, out, a, _ *Ciphertext) { e.Rescale(out, a) }
	case "add_plain", "sub_plain":
		var table *plaintextTable
		table, err = r.resolveTable(s.Table, firstRow, false)
		s.writeInPlace = func(e evaluator, out, a, _ *Ciphertext) { e.AddPlain(out, a, table, s.Opcode == "sub_plain") }
	case "dot":
		var table *plaintextTable
		table, err = r.resolveTable(s.Table, s.Rows, true)
		s.dots = []dot{{&r.executable.Instructions[len(r.steps)], table}}
		s.compute = one(func(e evaluator, operands []*Ciphertext, _ []*key) *Ciphertext { return e.Dot(table, s.Rows, operands) })
	case "mul_integer", "upscale", "downscale":
		var factors []kernels.Factor
		factors, err = r.resolveFactors(&s.Instruction, from.Level)
		s.writeInPlace = func(e evaluator, out, a, _ *Ciphertext) { e.MulInteger(out, a, factors) }
	case "relinearize":
		err = r.checkKeys(&s.Instruction, []int{0}, from.Level)
		s.compute = one(func(e evaluator, operands []*Ciphertext, keys []*key) *Ciphertext {
			return e.Relinearize(operands[0], keys[s.Keys[0]], splitting{digitBits: s.DigitBits}, false)
		})
	case "rotate":
		if err = r.checkKeys(&s.Instruction, s.Shifts, from.Level); err == nil {
			r.weighPermuting(&s.Instruction, from.Level)
		}
		s.compute = func(e evaluator, operands []*Ciphertext, keys []*key) []*Ciphertext {
			return e.Rotate(operands[0], selectKeys(keys, s.Keys), how, to.Extended)
		}
	case "rotate_sum":
		if err = r.checkKeys(&s.Instruction, s.Shifts, from.Level); err == nil {
			r.weighPermuting(&s.Instruction, from.Level)
		}
		s.compute = one(func(e evaluator, operands []*Ciphertext, keys []*key) *Ciphertext {
			return e.RotateSum(groupRotations(operands, selectKeys(keys, s.Keys)), how, to.Extended)
		})
	case "bootstrap":
		err = r.resolveBootstrap(s, to.Level, to.Scale/from.Scale)
	default:
		err = FormatErrorf("there is no such opcode")
	}
	return err
}

// one returns the computation for an op with one result.
func one(op func(e evaluator, operands []*Ciphertext, keys []*key) *Ciphertext) computation {
	return func(e evaluator, operands []*Ciphertext, keys []*key) []*Ciphertext {
		return []*Ciphertext{op(e, operands, keys)}
	}
}

func (r resolver) resolveProduct(s *step) {
	if p := &r.spec.Parameters; p.Scheme != BFV {
		// Lattigo keeps a BGV message divided by T, so a product needs T once more.
		s.writeInPlace = func(e evaluator, out, a, b *Ciphertext) { e.Mul(out, a, b, max(p.PlainModulus, 1)) }
		return
	}
	s.compute = one(func(e evaluator, operands []*Ciphertext, _ []*key) *Ciphertext {
		return r.codec.(integerCodec).mulScaleInvariant(e, operands[0], operands[1])
	})
}

func (r resolver) resolveTable(number int, rows []int, isFactor bool) (*plaintextTable, error) {
	if err := checkNumber("table", number, len(r.tables)); err != nil {
		return nil, err
	}
	table := &r.tables[number]
	if table.Factor != isFactor {
		return nil, FormatErrorf("table %d is encoded for another operation", number)
	}
	if len(rows) == 0 || slices.Min(rows) < 0 || slices.Max(rows) >= table.Rows {
		return nil, FormatErrorf("it needs rows of table %d, which has %d", number, table.Rows)
	}
	return table, nil
}

// resolveFactors returns what an instruction multiplies by: its amount, or the inverse.
func (r resolver) resolveFactors(in *Instruction, level int) ([]kernels.Factor, error) {
	amount, isInteger := new(big.Int).SetString(cmp.Or(string(in.Amount), "0"), 10)
	if !isInteger {
		return nil, FormatErrorf("its amount %s is not an integer", in.Amount)
	}
	if in.Opcode == "downscale" && amount.ModInverse(amount, r.params.RingQ().ModulusAtLevel[level]) == nil {
		return nil, FormatErrorf("its amount has no inverse")
	}
	return r.computeFactors(amount), nil
}

// checkKeys refuses an instruction unless it names, for each shift, a key that reaches the level.
func (r resolver) checkKeys(in *Instruction, shifts []int, level int) error {
	if len(shifts) == 0 || len(in.Keys) != len(shifts) {
		return FormatErrorf("it needs %d keys", max(len(shifts), 1))
	}
	keys := r.spec.Keys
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

// weighPermuting adds to the gain of each key that an instruction uses.
//
// Where a sum rotates one ciphertext by several keys, permuted ones share the reduction of both parts. Any other
// rotation by a permuted key permutes each digit, in place of one more part.
func (r resolver) weighPermuting(in *Instruction, level int) {
	sharers, primes := map[int]int{}, len(r.listPrimes(level, true)) // by operand
	for i, number := range in.Keys {
		if in.Opcode == "rotate_sum" && number != noKey {
			sharers[in.Operands[i]]++
		}
	}
	for i, number := range in.Keys {
		if number == noKey {
			continue
		}
		if k := r.spec.Keys[number]; in.Opcode == "rotate_sum" && sharers[in.Operands[i]] > 1 {
			r.permutingGains[number] += 2 * primes
		} else {
			k.Level = level
			r.permutingGains[number] -= (r.countRows(k) - k.UnusedRows - 1) * primes
		}
	}
}

func selectKeys(keys []*key, numbers []int) []*key {
	selected := make([]*key, len(numbers))
	for i, number := range numbers {
		if number != noKey {
			selected[i] = keys[number]
		}
	}
	return selected
}

// groupRotations gathers the keys of each distinct operand, which is then decomposed only once.
func groupRotations(operands []*Ciphertext, keys []*key) (terms []rotations) {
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

func (r resolver) resolveBootstrap(s *step, level int, ratio float64) error {
	if r.bootstrapping == nil {
		return FormatErrorf("the parameters have no bootstrapping")
	}
	multiplier, err := s.Amount.Int64()
	if err != nil || multiplier < 1 {
		return FormatErrorf("its amount is not a positive integer of 64 bits")
	}
	s.compute = one(func(e evaluator, operands []*Ciphertext, keys []*key) *Ciphertext {
		b := bootstrapper{e.in(r.bootstrapping.basis), r.bootstrapping, keys[len(r.spec.Keys):]}
		if b.plan.Twice {
			return b.BootstrapTwice(operands[0], multiplier, level, ratio)
		}
		return b.Bootstrap(operands[0], multiplier, level, ratio)
	})
	return nil
}
