package fhe

import (
	"math"
	"math/big"
	"runtime/debug"
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/dft"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/mod1"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// The noise model in schemes/bootstrapping.py was measured with these.
//
// Under Lattigo's ephemeral secret of weight 32, a coefficient holds 13 multiples of Q[0] once in 2^55, and more once in
// 2^69. Lattigo's usual polynomial reaches 15, but is 30 times as far off at 13 as this one.
const (
	ephemeralWeight = 32
	mostMultiples   = 13
	sineDegree      = 31
	doubleAngles    = 3
	logMessageRatio = 8 // only nominal: the compiler's scales set the true ratio
)

// Bootstrapping describes how a ciphertext gets its levels back.
//
// Lattigo's steps run in their slim order: slots to coefficients, raising the modulus, coefficients to slots, and a sine
// that takes the multiples of Q[0] away. Real values then need one sine in place of two, and the first step is cheap.
type Bootstrapping struct {
	Period int      // of all values, in slots
	Lower  int      // the primes above Q[0] that take slots to coefficients
	Gain   float64  // which that step multiplies by
	Upper  []uint64 // the primes above Q: those of the sine, then those that take coefficients to slots
	P      []uint64
}

// bootstrapper is the server's part.
type bootstrapper struct {
	*basis
	gain      float64
	settings  bootstrapping.Parameters
	wanted    []bootstrappingKey
	keys      bootstrapping.EvaluationKeys
	evaluator *bootstrapping.Evaluator
}

func (how *Bootstrapping) settings(program *Program) bootstrapping.Parameters {
	logScale, logSlots := nearestBits(how.Upper[0]), nearestBits(uint64(how.Period))
	literal := ckks.ParametersLiteral{LogN: program.LogN, Q: slices.Concat(program.Q, how.Upper), P: how.P}
	literal.LogDefaultScale = logScale - logMessageRatio
	params, err := ckks.NewParametersFromLiteral(literal)
	must(err)
	sine := mod1.ParametersLiteral{
		LogScale: logScale, Mod1Type: mod1.CosContinuous, LogMessageRatio: logMessageRatio,
		K: mostMultiples, Mod1Degree: sineDegree, DoubleAngle: doubleAngles,
	}
	sine.LevelQ = len(program.Q) - 1 + sine.Depth()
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
		EphemeralSecretWeight:   ephemeralWeight,
		CircuitOrder:            bootstrapping.DecodeThenModUp,
	}
}

func (how *Bootstrapping) start(program *Program) refresher {
	// The keys take gigabytes, and by default garbage may take as much again. It holds few pointers, so collecting is cheap.
	debug.SetGCPercent(5)
	b := &bootstrapper{gain: how.Gain, settings: how.settings(program)}
	b.basis, b.wanted = newBasis(b.settings.BootstrappingParameters.GetRLWEParameters()), bootstrappingKeys(b.settings)
	b.keys.MemEvaluationKeySet = rlwe.NewMemEvaluationKeySet(nil)
	return b
}

func (b *bootstrapper) refresh(ct *rlwe.Ciphertext, ratio float64) *rlwe.Ciphertext {
	ct.LogDimensions = b.settings.LogMaxDimensions()
	ct, err := b.evaluator.SlotsToCoeffs(ct, nil)
	must(err)
	lowest := math.Exp2(float64(size(b.rings[0])))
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

func (b *bootstrapper) addConjugate(ct *rlwe.Ciphertext) {
	conjugate, err := b.evaluator.ConjugateNew(ct)
	must(err)
	must(b.evaluator.Add(ct, conjugate, ct))
}
