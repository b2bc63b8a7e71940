package fhe

import (
	"math"
	"math/big"
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/dft"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/mod1"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// logMessageRatio is only nominal: the compiler's scales set the true ratio.
const logMessageRatio = 8

// bootstrappingPlan is what a client and a server both derive from Bootstrapping.
type bootstrappingPlan struct {
	*basis
	gain     float64
	settings bootstrapping.Parameters
	keys     []bootstrappingKey
}

// bootstrapper runs Lattigo's steps under the keys of one client.
type bootstrapper struct {
	*bootstrappingPlan
	received  bootstrapping.EvaluationKeys
	evaluator *bootstrapping.Evaluator
}

func newBootstrappingPlan(p *Parameters) *bootstrappingPlan {
	settings := p.Bootstrapping.makeSettings(p)
	b := newBasis(settings.BootstrappingParameters.GetRLWEParameters())
	return &bootstrappingPlan{b, p.Bootstrapping.Gain, settings, listBootstrappingKeys(settings)}
}

func (how *Bootstrapping) makeSettings(p *Parameters) bootstrapping.Parameters {
	logScale, logSlots := roundLog2(how.Upper[0]), roundLog2(uint64(how.Period))
	literal := ckks.ParametersLiteral{LogN: p.logN(), Q: slices.Concat(p.Primes, how.Upper), P: how.SpecialPrimes}
	literal.Xs, literal.LogDefaultScale = p.secretDistribution(), logScale-logMessageRatio
	params, err := ckks.NewParametersFromLiteral(literal)
	must(err)
	sine := mod1.ParametersLiteral{
		LogScale: logScale, Mod1Type: mod1.CosContinuous, LogMessageRatio: logMessageRatio,
		K: how.Multiples, Mod1Degree: how.SineDegree, DoubleAngle: how.DoubleAngles,
	}
	sine.LevelQ = len(p.Primes) - 1 + sine.Depth()
	transform := func(kind dft.Type, level, primes int, gain float64) dft.MatrixLiteral {
		return dft.MatrixLiteral{
			Type: kind, Format: dft.SplitRealAndImag, LogSlots: logSlots, LevelQ: level, LevelP: params.MaxLevelP(),
			Levels: slices.Repeat([]int{1}, primes), Scaling: big.NewFloat(gain), LogBSGSRatio: 1,
		}
	}
	return bootstrapping.Parameters{
		ResidualParameters:      params,
		BootstrappingParameters: params,
		SlotsToCoeffsParameters: transform(dft.HomomorphicDecode, how.Lower, how.Lower, how.Gain),
		CoeffsToSlotsParameters: transform(dft.HomomorphicEncode, params.MaxLevel(), params.MaxLevel()-sine.LevelQ, 1),
		Mod1ParametersLiteral:   sine,
		EphemeralSecretWeight:   how.EphemeralWeight,
		CircuitOrder:            bootstrapping.DecodeThenModUp,
	}
}

func newBootstrapper(plan *bootstrappingPlan) *bootstrapper {
	b := &bootstrapper{bootstrappingPlan: plan}
	b.received.MemEvaluationKeySet = rlwe.NewMemEvaluationKeySet(nil)
	return b
}

// bootstrap returns ct at the top level, with its scale multiplied by the ratio. It overwrites ct.
func (b *bootstrapper) bootstrap(ct *rlwe.Ciphertext, ratio float64) *rlwe.Ciphertext {
	ct.LogDimensions = b.settings.LogMaxDimensions()
	ct, err := b.evaluator.SlotsToCoeffs(ct, nil)
	must(err)
	lowest := math.Exp2(float64(roundPrimeBits(b.rings[0])))
	ct.Scale = rlwe.NewScale(lowest / b.evaluator.Mod1Parameters.MessageRatio())
	ct, err = b.evaluator.ModUp(ct)
	must(err)
	ct, _, err = b.evaluator.CoeffsToSlots(ct)
	must(err)
	raised := b.evaluator.Mod1Parameters.ScalingFactor().Float64() / lowest * b.gain
	ct, err = b.evaluator.EvalModAndScale(ct, complex(ratio/raised, 0))
	must(err)
	return ct
}

// addConjugate leaves twice the real part of each slot.
func (b *bootstrapper) addConjugate(ct *rlwe.Ciphertext) {
	conjugate, err := b.evaluator.ConjugateNew(ct)
	must(err)
	must(b.evaluator.Add(ct, conjugate, ct))
}
