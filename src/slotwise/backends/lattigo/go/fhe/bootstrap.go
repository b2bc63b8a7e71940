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
	settings  bootstrapping.Parameters
	wanted    []bootstrappingKey
	keys      bootstrapping.EvaluationKeys
	evaluator *bootstrapping.Evaluator
}

func (b *Bootstrapping) settings(program *Program) bootstrapping.Parameters {
	logScale, logSlots := nearestBits(b.Upper[0]), nearestBits(uint64(b.Period))
	literal := ckks.ParametersLiteral{LogN: program.LogN, Q: slices.Concat(program.Q, b.Upper), P: b.P}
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
		SlotsToCoeffsParameters: transform(dft.HomomorphicDecode, b.Lower, b.Lower, b.Gain),
		CoeffsToSlotsParameters: transform(dft.HomomorphicEncode, params.MaxLevel(), params.MaxLevel()-sine.LevelQ, 1),
		Mod1ParametersLiteral:   sine,
		EphemeralSecretWeight:   ephemeralWeight,
		CircuitOrder:            bootstrapping.DecodeThenModUp,
	}
}

func newBootstrapper(program *Program) *bootstrapper {
	// The keys take gigabytes, and by default garbage may take as much again. It holds few pointers, so collecting is cheap.
	debug.SetGCPercent(5)
	b := &bootstrapper{settings: program.Bootstrapping.settings(program)}
	b.basis, b.wanted = newBasis(b.settings.BootstrappingParameters.GetRLWEParameters()), bootstrappingKeys(b.settings)
	b.keys.MemEvaluationKeySet = rlwe.NewMemEvaluationKeySet(nil)
	return b
}

// Bootstrap writes a at a level, with its scale multiplied by a ratio. It takes a's lowest primes only.
//
// The values are multiplied by an integer on the way, which lifts small ones above the noise and bends large ones more.
func (e *Evaluator) Bootstrap(out, a *Ciphertext, multiplier int64, level int, ratio float64) {
	b, how := e.bootstrapper, e.program.Bootstrapping
	// Lattigo works in place, and may hand the words on to its own pool.
	e.times(&e.spare, Ciphertext{a.parts, shape{1, how.Lower, false}}, big.NewInt(multiplier))
	ct := e.element(&e.spare, e.codec.metadata()).CopyNew()
	ct.LogDimensions = b.settings.LogMaxDimensions()
	ct, err := b.evaluator.SlotsToCoeffs(ct, nil)
	must(err)
	lowest := math.Exp2(float64(nearestBits(e.program.Q[0])))
	ct.Scale = rlwe.NewScale(lowest / b.evaluator.Mod1Parameters.MessageRatio())
	ct, err = b.evaluator.ModUp(ct)
	must(err)
	ct, _, err = b.evaluator.CoeffsToSlots(ct)
	must(err)
	raised := b.evaluator.Mod1Parameters.ScalingFactor().Float64() / lowest * how.Gain * float64(multiplier)
	ct, err = b.evaluator.EvalModAndScale(ct, complex(ratio/raised, 0))
	must(err)
	e.DropLevel(out, &Ciphertext{[4]poly{ct.Value[0].Coeffs, ct.Value[1].Coeffs}, shape{1, ct.Level(), false}}, level)
}
