package fhe

import (
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
)

// Evaluator computes on ciphertexts. It never sees the secret key, and no method changes an operand.
//
// Sums and products with plaintexts are the same ring operations in every scheme, and are done at that level. This
// also keeps clear of the scheme evaluators' own handling of scales and of operands of unequal degree.
type Evaluator struct {
	codec      codec
	params     *rlwe.Parameters
	switcher   *rlwe.Evaluator
	plaintexts *plaintexts
	digits     []ringqp.Poly
	stopwatch
}

// NewEvaluator keeps at most about encodingBudget bytes of encoded plaintexts.
func NewEvaluator(program *Program, keys rlwe.EvaluationKeySet, encodingBudget int) *Evaluator {
	c := newCodec(program)
	params := c.parameters()
	return &Evaluator{
		codec:      c,
		params:     params,
		switcher:   rlwe.NewEvaluator(params, keys),
		plaintexts: newPlaintexts(c, program.Tables, encodingBudget),
	}
}

// SetTable gives the rows of one of the program's tables.
func (e *Evaluator) SetTable(table int, rows []Row) { e.plaintexts.set(table, rows) }

func (e *Evaluator) ringAt(a *Ciphertext) *ring.Ring { return e.params.RingQ().AtLevel(a.Level()) }

// like allocates a ciphertext of zeros.
func (e *Evaluator) like(a *Ciphertext, degree, level int) *Ciphertext {
	out := rlwe.NewCiphertext(e.params, degree, level)
	*out.MetaData = *a.MetaData
	return out
}

// Add returns a + b.
func (e *Evaluator) Add(a, b *Ciphertext) *Ciphertext { return e.combine(a, b.Value, e.ringAt(a).Add) }

// Sub returns a - b.
func (e *Evaluator) Sub(a, b *Ciphertext) *Ciphertext { return e.combine(a, b.Value, e.ringAt(a).Sub) }

// AddPlain returns a plus the one row of a table.
func (e *Evaluator) AddPlain(a *Ciphertext, table int) *Ciphertext {
	return e.combine(a, []ring.Poly{e.plaintexts.get(table, 0)}, e.ringAt(a).Add)
}

// SubPlain returns a minus the one row of a table.
func (e *Evaluator) SubPlain(a *Ciphertext, table int) *Ciphertext {
	return e.combine(a, []ring.Poly{e.plaintexts.get(table, 0)}, e.ringAt(a).Sub)
}

// combine takes a part that one operand lacks for zero.
func (e *Evaluator) combine(a *Ciphertext, b []ring.Poly, op func(x, y, out ring.Poly)) *Ciphertext {
	out := e.like(a, max(a.Degree(), len(b)-1), a.Level())
	for i, part := range out.Value {
		switch {
		case i >= len(b):
			part.Copy(a.Value[i])
		case i > a.Degree():
			op(part, b[i], part)
		default:
			op(a.Value[i], b[i], part)
		}
	}
	return out
}

// Mul returns a * b, of degree 2.
func (e *Evaluator) Mul(a, b *Ciphertext) *Ciphertext {
	out := e.like(a, 2, a.Level())
	if correction := e.codec.product(a, b, out); correction != 1 {
		return e.MulInteger(out, correction)
	}
	return out
}

// MulInteger returns a * amount.
func (e *Evaluator) MulInteger(a *Ciphertext, amount int64) *Ciphertext {
	out, factor := e.like(a, a.Degree(), a.Level()), big.NewInt(e.codec.reduce(amount))
	for i, part := range out.Value {
		e.ringAt(a).MulScalarBigint(a.Value[i], factor, part)
	}
	return out
}

// Dot returns the sum of inputs[k] times row rows[k] of a table.
func (e *Evaluator) Dot(table int, rows []int, inputs ...*Ciphertext) *Ciphertext {
	ringQ, out := e.ringAt(inputs[0]), e.like(inputs[0], 1, inputs[0].Level())
	for k, input := range inputs {
		weights := e.plaintexts.get(table, rows[k])
		for i, part := range out.Value {
			ringQ.MulCoeffsMontgomeryThenAdd(weights, input.Value[i], part)
		}
	}
	return out
}

// Rotate returns a with its slots moved toward lower indices.
func (e *Evaluator) Rotate(a *Ciphertext, shift int) *Ciphertext {
	out := e.like(a, 1, a.Level())
	must(e.switcher.Automorphism(a, e.params.GaloisElement(shift), out))
	return out
}

// RotateHoisted stores a, rotated by each shift, in outs. It splits a into digits only once.
func (e *Evaluator) RotateHoisted(a *Ciphertext, shifts []int, outs ...**Ciphertext) {
	level, levelP := a.Level(), e.params.MaxLevelP()
	for len(e.digits) < e.params.BaseRNSDecompositionVectorSize(level, levelP) {
		e.digits = append(e.digits, e.params.RingQP().NewPoly())
	}
	e.switcher.DecomposeNTT(level, levelP, levelP+1, a.Value[1], true, e.digits)
	for k, shift := range shifts {
		*outs[k] = e.like(a, 1, level)
		must(e.switcher.AutomorphismHoisted(level, a, e.digits, e.params.GaloisElement(shift), *outs[k]))
	}
}

// Relinearize brings a from degree 2 to degree 1.
func (e *Evaluator) Relinearize(a *Ciphertext) *Ciphertext {
	out := e.like(a, 1, a.Level())
	must(e.switcher.Relinearize(a, out))
	return out
}

// Rescale divides a by its last prime. In BGV that prime is 1 modulo T, so the message stays as it is.
func (e *Evaluator) Rescale(a *Ciphertext) *Ciphertext {
	out := e.like(a, 1, a.Level()-1)
	for i, part := range out.Value {
		e.ringAt(a).DivRoundByLastModulusNTT(a.Value[i], part)
	}
	return out
}

// DropLevel forgets the primes above a level.
func (e *Evaluator) DropLevel(a *Ciphertext, level int) *Ciphertext {
	out := e.like(a, a.Degree(), level)
	for i, part := range out.Value {
		part.CopyLvl(level, a.Value[i])
	}
	return out
}
