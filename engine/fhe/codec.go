package fhe

import (
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"

	"slotwise/engine/kernels"
)

// codec encodes and decodes rows, which is what differs between the schemes.
type codec interface {
	parameters() *rlwe.Parameters
	metadata() rlwe.MetaData
	// encode encodes a row to be multiplied by, or else to be encrypted or added.
	encode(row Row, scale float64, isFactor bool) coefficients
	// decode may overwrite the plaintext.
	decode(b *basis, plaintext *rlwe.Plaintext, scale float64) Row
}

func newCodec(p *Parameters, path *kernels.Path) codec {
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
	hookRing(params.RingT(), path)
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

func (c realCodec) encode(row Row, scale float64, isFactor bool) coefficients {
	slots := make([]complex128, len(row))
	for i, word := range row {
		slots[i] = complex(math.Float64frombits(word), 0)
	}
	return c.encodeSlots(slots, scale, isFactor)
}

// encodeSlots encodes one period of slots, which it overwrites.
func (c realCodec) encodeSlots(slots []complex128, scale float64, isFactor bool) coefficients {
	must(c.encoder.IFFT(slots, roundLog2(uint64(len(slots)))))
	values := make([]float64, len(slots)*c.params.N()/c.params.MaxSlots())
	for i, slot := range slots {
		// In the conjugate-invariant ring, the imaginary parts only mirror the real ones.
		if values[i] = real(slot); len(values) > len(slots) {
			values[len(slots)+i] = imag(slot)
		}
	}
	return newCoefficients(values, scale, countKept(len(values), c.params.N(), isFactor))
}

func (c realCodec) decode(b *basis, plaintext *rlwe.Plaintext, scale float64) Row {
	values, slots := b.toFloats(plaintext.Value.Coeffs), make([]complex128, c.params.MaxSlots())
	for i := range slots {
		imaginary := 0.0
		if len(values) > len(slots) {
			imaginary = values[len(slots)+i]
		} else if i > 0 {
			imaginary = -values[len(slots)-i]
		}
		slots[i] = complex(values[i]/scale, imaginary/scale)
	}
	must(c.encoder.FFT(slots, c.params.LogMaxSlots()))
	row := make(Row, len(slots))
	for i, slot := range slots {
		row[i] = math.Float64bits(real(slot))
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

// encode gives a factor coefficients in (-T/2, T/2), since Lattigo's lift to [0, T) multiplies the noise by more.
//
// Lattigo keeps a message divided by T.
func (c integerCodec) encode(row Row, _ float64, isFactor bool) coefficients {
	t, encoded := c.params.PlaintextModulus(), c.params.RingT().NewPoly()
	must(c.evaluator.EncodeRingT(c.fillSlots(row), c.defaultMetadata.Scale, encoded))
	if !isFactor {
		return coefficients{limbs: encoded.Coeffs, bound: t, divisor: t, kept: encoded.N()}
	}
	c.params.RingT().AddScalar(encoded, t/2, encoded)
	return coefficients{limbs: encoded.Coeffs, bias: t / 2, bound: t, divisor: 1, kept: encoded.N()}
}

// decode returns the slots of a plaintext, whose scale is 1 over a whole number.
func (c integerCodec) decode(_ *basis, plaintext *rlwe.Plaintext, scale float64) Row {
	plaintext.Scale = c.defaultMetadata.Scale.Div(c.params.NewScale(uint64(math.Round(1 / scale))))
	values := make([]uint64, c.params.N())
	must(c.evaluator.Decode(plaintext, values))
	return values
}

// mulScaleInvariant returns the BFV product of x and y.
func (c integerCodec) mulScaleInvariant(e evaluator, x, y *Ciphertext) *Ciphertext {
	out := e.newCiphertext(shape{2, x.level, false})
	product := e.viewAsElement(out, c.defaultMetadata)
	must(c.evaluator.Mul(e.viewAsElement(x, c.defaultMetadata), e.viewAsElement(y, c.defaultMetadata), product))
	t, correction := int64(c.params.PlaintextModulus()), int64(c.defaultMetadata.Scale.Div(product.Scale).Uint64())
	e.MulInteger(out, out, e.computeFactors(big.NewInt((correction+t/2)%t-t/2)))
	return out
}
