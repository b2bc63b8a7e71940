package fhe

import (
	"math"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// codec is what differs between the schemes.
type codec interface {
	parameters() *rlwe.Parameters
	metadata() rlwe.MetaData
	// term encodes a row to be encrypted or added.
	term(row Row, how Type) *rlwe.Plaintext
	// factor encodes a row to be multiplied by, in Montgomery form.
	factor(b *basis, row Row, how Type) poly
	decode(plaintext *rlwe.Plaintext, scale float64) Row
}

func newCodec(p *Parameters) codec {
	// Lattigo takes only nil for no special primes.
	special := append([]uint64(nil), p.SpecialPrimes...)
	if p.Scheme == CKKS {
		// The default scale is never used, but above 53 bits it would select the slow encoder.
		literal := ckks.ParametersLiteral{LogN: p.logN(), Q: p.Primes, P: special, Xs: p.secretDistribution(), LogDefaultScale: 30}
		if p.Slots == p.RingDegree {
			literal.RingType = ring.ConjugateInvariant
		}
		params, err := ckks.NewParametersFromLiteral(literal)
		must(err)
		return reals{params, ckks.NewEncoder(params), *ckks.NewPlaintext(params, 0).MetaData}
	}
	literal := bgv.ParametersLiteral{LogN: p.logN(), Q: p.Primes, P: special, Xs: p.secretDistribution(), PlaintextModulus: p.PlainModulus}
	params, err := bgv.NewParametersFromLiteral(literal)
	must(err)
	return integers{params, bgv.NewEvaluator(params, nil, p.Scheme == BFV), *bgv.NewPlaintext(params, 0).MetaData}
}

type reals struct {
	params  ckks.Parameters
	encoder *ckks.Encoder
	blank   rlwe.MetaData
}

func (c reals) parameters() *rlwe.Parameters { return c.params.GetRLWEParameters() }

func (c reals) metadata() rlwe.MetaData { return c.blank }

func (c reals) slots(row Row) []float64 {
	values := make([]float64, c.params.MaxSlots())
	for i := range values {
		values[i] = math.Float64frombits(row[i&(len(row)-1)])
	}
	return values
}

func (c reals) term(row Row, how Type) *rlwe.Plaintext {
	plaintext := ckks.NewPlaintext(c.params, how.Level)
	plaintext.Scale = rlwe.NewScale(how.Scale)
	must(c.encoder.Encode(c.slots(row), plaintext))
	return plaintext
}

func (c reals) factor(b *basis, row Row, how Type) poly {
	out, metadata := b.grown(nil, b.primes(how.Level, how.Extended)), c.blank
	metadata.Scale, metadata.IsMontgomery = rlwe.NewScale(how.Scale), true
	must(c.encoder.Embed(c.slots(row), &metadata, b.view(out, how.Level, how.Extended)))
	return out
}

func (c reals) decode(plaintext *rlwe.Plaintext, scale float64) Row {
	values := make([]float64, c.params.MaxSlots())
	plaintext.Scale = rlwe.NewScale(scale)
	must(c.encoder.Decode(plaintext, values))
	row := make(Row, len(values))
	for i, value := range values {
		row[i] = math.Float64bits(value)
	}
	return row
}

type integers struct {
	params    bgv.Parameters
	evaluator *bgv.Evaluator
	blank     rlwe.MetaData
}

func (c integers) parameters() *rlwe.Parameters { return c.params.GetRLWEParameters() }

func (c integers) metadata() rlwe.MetaData { return c.blank }

// slots fills both rows of the plaintext matrix.
func (c integers) slots(row Row) []uint64 {
	values := make([]uint64, c.params.N())
	for i := range values {
		values[i] = row[i&(len(row)-1)]
	}
	return values
}

func (c integers) term(row Row, how Type) *rlwe.Plaintext {
	plaintext := bgv.NewPlaintext(c.params, how.Level)
	must(c.evaluator.Encode(c.slots(row), plaintext))
	return plaintext
}

// factor lifts the coefficients to (-T/2, T/2). Lattigo's own lift, to [0, T), multiplies the noise by more.
func (c integers) factor(b *basis, row Row, how Type) poly {
	t, encoded, primes := c.params.PlaintextModulus(), c.params.RingT().NewPoly(), b.primes(how.Level, how.Extended)
	must(c.evaluator.EncodeRingT(c.slots(row), c.blank.Scale, encoded))
	c.params.RingT().AddScalar(encoded, t/2, encoded)
	out := b.grown(nil, primes)
	for _, prime := range primes {
		transformCentred(b.rings[prime], encoded.Coeffs[0], t/2, out[prime])
		b.rings[prime].Reduce(out[prime], out[prime])
		b.rings[prime].MForm(out[prime], out[prime])
	}
	return out
}

// decode takes a scale that is 1 over a whole number.
func (c integers) decode(plaintext *rlwe.Plaintext, scale float64) Row {
	plaintext.Scale = c.blank.Scale.Div(c.params.NewScale(uint64(math.Round(1 / scale))))
	values := make([]uint64, c.params.N())
	must(c.evaluator.Decode(plaintext, values))
	return values
}

// scaledProduct writes the BFV product of x and y, and returns the integer that it must still be multiplied by.
func (c integers) scaledProduct(b *basis, x, y, out *Ciphertext) int64 {
	product := b.element(out, c.blank)
	must(c.evaluator.Mul(b.element(x, c.blank), b.element(y, c.blank), product))
	t, correction := int64(c.params.PlaintextModulus()), int64(c.blank.Scale.Div(product.Scale).Uint64())
	return (correction+t/2)%t - t/2
}
