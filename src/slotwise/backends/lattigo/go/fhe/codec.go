package fhe

import (
	"math"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// codec is what differs between the schemes.
type codec interface {
	parameters() *rlwe.Parameters
	// term encodes a row to be encrypted or added.
	term(row Row, level int, scale float64) *rlwe.Plaintext
	// factor encodes a row to be multiplied by at ring level, in Montgomery form.
	factor(row Row, level int, scale float64) *rlwe.Plaintext
	decode(plaintext *rlwe.Plaintext, scale float64) Row
	// product writes a times b, of degree 2, and returns the integer that it must still be multiplied by.
	product(a, b, out *Ciphertext) int64
	// reduce gives the smallest integer that multiplies as the given one does.
	reduce(amount int64) int64
}

func newCodec(p *Program) codec {
	if p.Scheme == CKKS {
		// The default scale is never used, but above 53 bits it would select the slow encoder.
		params, err := ckks.NewParametersFromLiteral(ckks.ParametersLiteral{LogN: p.LogN, Q: p.Q, P: p.P, LogDefaultScale: 30})
		must(err)
		return reals{params, ckks.NewEvaluator(params, nil)}
	}
	params, err := bgv.NewParametersFromLiteral(bgv.ParametersLiteral{LogN: p.LogN, Q: p.Q, P: p.P, PlaintextModulus: p.T})
	must(err)
	return integers{params, bgv.NewEvaluator(params, nil, p.Scheme == BFV)}
}

type reals struct {
	params    ckks.Parameters
	evaluator *ckks.Evaluator
}

func (c reals) parameters() *rlwe.Parameters { return c.params.GetRLWEParameters() }

func (c reals) term(row Row, level int, scale float64) *rlwe.Plaintext {
	values := make([]float64, c.params.MaxSlots())
	for i := range values {
		values[i] = math.Float64frombits(row[i&(len(row)-1)])
	}
	plaintext := ckks.NewPlaintext(c.params, level)
	plaintext.Scale = rlwe.NewScale(scale)
	must(c.evaluator.Encode(values, plaintext))
	plaintext.Scale = rlwe.NewScale(1)
	return plaintext
}

func (c reals) factor(row Row, level int, scale float64) *rlwe.Plaintext {
	plaintext := c.term(row, level, scale)
	c.params.RingQ().AtLevel(level).MForm(plaintext.Value, plaintext.Value)
	return plaintext
}

func (c reals) decode(plaintext *rlwe.Plaintext, scale float64) Row {
	values := make([]float64, c.params.MaxSlots())
	plaintext.Scale = rlwe.NewScale(scale)
	must(c.evaluator.Decode(plaintext, values))
	row := make(Row, len(values))
	for i, value := range values {
		row[i] = math.Float64bits(value)
	}
	return row
}

func (c reals) product(a, b, out *Ciphertext) int64 {
	must(c.evaluator.Mul(a, b, out))
	return 1
}

func (c reals) reduce(amount int64) int64 { return amount }

type integers struct {
	params    bgv.Parameters
	evaluator *bgv.Evaluator
}

func (c integers) parameters() *rlwe.Parameters { return c.params.GetRLWEParameters() }

// slots fills both rows of the plaintext matrix.
func (c integers) slots(row Row) []uint64 {
	values := make([]uint64, c.params.N())
	for i := range values {
		values[i] = row[i&(len(row)-1)]
	}
	return values
}

func (c integers) term(row Row, level int, _ float64) *rlwe.Plaintext {
	plaintext := bgv.NewPlaintext(c.params, level)
	must(c.evaluator.Encode(c.slots(row), plaintext))
	return plaintext
}

// factor lifts the coefficients to (-T/2, T/2). Lattigo's own lift, to [0, T), multiplies the noise by more.
func (c integers) factor(row Row, level int, _ float64) *rlwe.Plaintext {
	t, ringQ := c.params.PlaintextModulus(), c.params.RingQ().AtLevel(level)
	encoded, plaintext := c.params.RingT().NewPoly(), bgv.NewPlaintext(c.params, level)
	must(c.evaluator.EncodeRingT(c.slots(row), plaintext.Scale, encoded))
	for i, q := range ringQ.ModuliChain()[:level+1] {
		for j, coefficient := range encoded.Coeffs[0] {
			if coefficient > t/2 {
				coefficient += q - t
			}
			plaintext.Value.Coeffs[i][j] = coefficient
		}
	}
	ringQ.NTT(plaintext.Value, plaintext.Value)
	ringQ.MForm(plaintext.Value, plaintext.Value)
	return plaintext
}

func (c integers) decode(plaintext *rlwe.Plaintext, _ float64) Row {
	values := make([]uint64, c.params.N())
	must(c.evaluator.Decode(plaintext, values))
	return values[:len(values)/2]
}

func (c integers) product(a, b, out *Ciphertext) int64 {
	must(c.evaluator.Mul(a, b, out))
	// A BFV product comes out at another scale.
	one := c.params.NewScale(1)
	correction := one.Div(out.Scale).Uint64()
	out.Scale = one
	return c.reduce(int64(correction))
}

func (c integers) reduce(amount int64) int64 {
	t := int64(c.params.PlaintextModulus())
	return ((amount%t+t+t/2)%t - t/2)
}
