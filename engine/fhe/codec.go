package fhe

import (
	"math"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// codec encodes and decodes rows, which is what differs between the schemes.
type codec interface {
	parameters() *rlwe.Parameters
	metadata() rlwe.MetaData
	// encodeTerm encodes a row to be encrypted or added.
	encodeTerm(row Row, how Type) *rlwe.Plaintext
	// encodeFactor encodes a row to be multiplied by, in Montgomery form.
	encodeFactor(b *basis, row Row, how Type) poly
	decode(plaintext *rlwe.Plaintext, scale float64) Row
}

func newCodec(p *Parameters) codec {
	// Lattigo takes only nil for no special primes.
	special := append([]uint64(nil), p.SpecialPrimes...)
	if p.Scheme == CKKS {
		// The default scale is never used, but above 53 bits it would select the slow encoder.
		literal := ckks.ParametersLiteral{
			LogN: p.logN(), Q: p.Primes, P: special, Xs: p.secretDistribution(), LogDefaultScale: 30,
		}
		if p.Slots == p.RingDegree {
			literal.RingType = ring.ConjugateInvariant
		}
		params, err := ckks.NewParametersFromLiteral(literal)
		must(err)
		return realCodec{params, ckks.NewEncoder(params), *ckks.NewPlaintext(params, 0).MetaData}
	}
	literal := bgv.ParametersLiteral{
		LogN: p.logN(), Q: p.Primes, P: special, Xs: p.secretDistribution(), PlaintextModulus: p.PlainModulus,
	}
	params, err := bgv.NewParametersFromLiteral(literal)
	must(err)
	return integerCodec{params, bgv.NewEvaluator(params, nil, p.Scheme == BFV), *bgv.NewPlaintext(params, 0).MetaData}
}

// realCodec is the codec of CKKS.
type realCodec struct {
	params          ckks.Parameters
	encoder         *ckks.Encoder
	defaultMetadata rlwe.MetaData
}

func (c realCodec) parameters() *rlwe.Parameters { return c.params.GetRLWEParameters() }

func (c realCodec) metadata() rlwe.MetaData { return c.defaultMetadata }

func (c realCodec) fillSlots(row Row) []float64 {
	values := make([]float64, c.params.MaxSlots())
	for i := range values {
		values[i] = math.Float64frombits(row[i&(len(row)-1)])
	}
	return values
}

func (c realCodec) encodeTerm(row Row, how Type) *rlwe.Plaintext {
	plaintext := ckks.NewPlaintext(c.params, how.Level)
	plaintext.Scale = rlwe.NewScale(how.Scale)
	must(c.encoder.Encode(c.fillSlots(row), plaintext))
	return plaintext
}

func (c realCodec) encodeFactor(b *basis, row Row, how Type) poly {
	out, metadata := b.grow(nil, b.listPrimes(how.Level, how.Extended)), c.defaultMetadata
	metadata.Scale, metadata.IsMontgomery = rlwe.NewScale(how.Scale), true
	must(c.encoder.Embed(c.fillSlots(row), &metadata, b.viewAsQP(out, how.Level, how.Extended)))
	return out
}

func (c realCodec) decode(plaintext *rlwe.Plaintext, scale float64) Row {
	values := make([]float64, c.params.MaxSlots())
	plaintext.Scale = rlwe.NewScale(scale)
	must(c.encoder.Decode(plaintext, values))
	row := make(Row, len(values))
	for i, value := range values {
		row[i] = math.Float64bits(value)
	}
	return row
}

// integerCodec is the codec of BGV and BFV.
type integerCodec struct {
	params          bgv.Parameters
	evaluator       *bgv.Evaluator
	defaultMetadata rlwe.MetaData
}

func (c integerCodec) parameters() *rlwe.Parameters { return c.params.GetRLWEParameters() }

func (c integerCodec) metadata() rlwe.MetaData { return c.defaultMetadata }

// fillSlots repeats a row over both rows of the plaintext matrix.
func (c integerCodec) fillSlots(row Row) []uint64 {
	values := make([]uint64, c.params.N())
	for i := range values {
		values[i] = row[i&(len(row)-1)]
	}
	return values
}

func (c integerCodec) encodeTerm(row Row, how Type) *rlwe.Plaintext {
	plaintext := bgv.NewPlaintext(c.params, how.Level)
	must(c.evaluator.Encode(c.fillSlots(row), plaintext))
	return plaintext
}

// encodeFactor encodes a row with coefficients in (-T/2, T/2).
//
// Lattigo's lift, to [0, T), multiplies the noise by more.
func (c integerCodec) encodeFactor(b *basis, row Row, how Type) poly {
	t, encoded, primes := c.params.PlaintextModulus(), c.params.RingT().NewPoly(), b.listPrimes(how.Level, how.Extended)
	must(c.evaluator.EncodeRingT(c.fillSlots(row), c.defaultMetadata.Scale, encoded))
	c.params.RingT().AddScalar(encoded, t/2, encoded)
	out := b.grow(nil, primes)
	for _, prime := range primes {
		transformCentred(b.rings[prime], encoded.Coeffs[0], t/2, out[prime])
		b.rings[prime].Reduce(out[prime], out[prime])
		b.rings[prime].MForm(out[prime], out[prime])
	}
	return out
}

// decode returns the slots of a plaintext, whose scale is 1 over a whole number.
func (c integerCodec) decode(plaintext *rlwe.Plaintext, scale float64) Row {
	plaintext.Scale = c.defaultMetadata.Scale.Div(c.params.NewScale(uint64(math.Round(1 / scale))))
	values := make([]uint64, c.params.N())
	must(c.evaluator.Decode(plaintext, values))
	return values
}

// mulScaleInvariant writes the BFV product of x and y, and returns the integer that it must still be multiplied by.
func (c integerCodec) mulScaleInvariant(b *basis, x, y, out *Ciphertext) int64 {
	product := b.viewAsElement(out, c.defaultMetadata)
	must(c.evaluator.Mul(b.viewAsElement(x, c.defaultMetadata), b.viewAsElement(y, c.defaultMetadata), product))
	t, correction := int64(c.params.PlaintextModulus()), int64(c.defaultMetadata.Scale.Div(product.Scale).Uint64())
	return (correction+t/2)%t - t/2
}
