package fhe

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/dft"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/mod1"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"

	"slotwise/engine/kernels"
)

// These tests hold whole ops to Lattigo's own evaluator and encoder, on rings that have no hook.

func makePlainParameters(p *Parameters) ckks.Parameters {
	return newCodec(p, nil).(realCodec).params
}

func expectSame(t *testing.T, what string, got *Ciphertext, wanted *rlwe.Ciphertext) {
	t.Helper()
	for part, p := range wanted.Value {
		if !slices.EqualFunc(got.parts[part][:got.level+1], p.Coeffs, slices.Equal) {
			t.Errorf("%s differs from Lattigo's", what)
		}
	}
}

func TestProductsRotationsAndRescalesAreLattigos(t *testing.T) {
	var primes []uint64
	for _, width := range []uint64{60, 30, 50, 51, 24, 49, 59} {
		primes = append(primes, generatePrimes(width, 1)...)
	}
	for _, slots := range []int{1 << 10, 1 << 11} {
		for _, special := range [][]uint64{generatePrimes(58, 2), generatePrimes(48, 4)} {
			spec := &Spec{Keys: []Key{{0, 0, 6, 1, 0}, {3, 0, 6, 125, 0}}}
			spec.Parameters = Parameters{Scheme: CKKS, RingDegree: 1 << 11, Slots: slots, Primes: primes, SpecialPrimes: special}
			params := makePlainParameters(&spec.Parameters)
			for _, path := range kernels.ListPaths() {
				t.Setenv(kernels.PathVariable, path.Name)
				compareOps(t, succeed(newContext(spec)), params)
			}
		}
	}
}

func compareOps(t *testing.T, c *context, params ckks.Parameters) {
	generator := rlwe.NewKeyGenerator(params)
	secret := generator.GenSecretKeyNew()
	relinearizing := generator.GenRelinearizationKeyNew(secret, c.parametersOf(c.spec.Keys[0]))
	rotating := generator.GenGaloisKeyNew(125, secret, c.parametersOf(c.spec.Keys[1]))
	var keys []*key
	for number, made := range []*rlwe.EvaluationKey{&relinearizing.EvaluationKey, &rotating.EvaluationKey} {
		keys = append(keys, succeed(c.readKey(number, succeed(c.appendKey(nil, made, c.spec.Keys[number])))))
		must(made.Expand(params, nil))
	}
	e, lattigo := evaluator{c.basis, newArena(c.n, 1), nil}, ckks.NewEvaluator(params, rlwe.NewMemEvaluationKeySet(relinearizing, rotating))
	for level := 1; level < c.q; level++ {
		theirs, ours := rlwe.NewEncryptor(params, secret).EncryptZeroNew(level), &Ciphertext{shape: shape{1, level, false}}
		ours.parts[0], ours.parts[1] = theirs.Value[0].Coeffs, theirs.Value[1].Coeffs
		where := fmt.Sprintf("at level %d on the path %s, ", level, c.path.Name)
		expectSame(t, where+"a rotation", e.Rotate(ours, keys[1:], splitting{}, false)[0], succeed(lattigo.RotateNew(theirs, 3)))
		square, wanted := new(Ciphertext), succeed(lattigo.MulRelinNew(theirs, theirs))
		e.Mul(square, ours, ours, 1)
		square = e.Relinearize(square, keys[0], splitting{}, false)
		expectSame(t, where+"a square", square, wanted)
		e.Rescale(square, square)
		must(lattigo.Rescale(wanted, wanted))
		expectSame(t, where+"a rescale", square, wanted)
	}
}

func TestEncodingAndDecodingAreLattigos(t *testing.T) {
	const n = 1 << 14
	random := rand.New(rand.NewPCG(0, 0))
	for _, slots := range []int{n / 2, n} {
		p := Parameters{Scheme: CKKS, RingDegree: n, Slots: slots}
		for _, width := range []uint64{60, 30, 50, 59} {
			generator := ring.NewNTTFriendlyPrimesGenerator(width, 4*n)
			p.Primes = append(p.Primes, succeed(generator.NextDownstreamPrime()))
		}
		c, params := succeed(newContext(&Spec{Parameters: p})), makePlainParameters(&p)
		e, encoder := evaluator{c.basis, newArena(n, 1), nil}, ckks.NewEncoder(params)
		for _, period := range []int{1, 2, 64, n / 16, n / 8, n / 4, slots} {
			// Between 2^52 and 2^53, Lattigo rounds an odd number up. These scales keep clear of that.
			for _, scale := range []float64{0x1p25, 0x1p95, 0x1.3p150} {
				values := make([]float64, period)
				for i := range values {
					values[i] = random.NormFloat64()
				}
				row, wanted := makeRow(p, values...), ckks.NewPlaintext(params, 3)
				wanted.Scale = rlwe.NewScale(scale)
				must(encoder.Encode(slices.Repeat(values, slots/period), wanted))
				params.RingQ().Reduce(wanted.Value, wanted.Value)
				for _, isFactor := range []bool{false, true} {
					got := e.encodeRows(1, c.listPrimes(3, false), isFactor, func(int) coefficients { return c.codec.encode(row, scale, isFactor) })[0]
					for prime, residue := range wanted.Value.Coeffs {
						for i, word := range residue {
							if isFactor {
								word = c.moduli[prime].NewScalarWeight(word)[0]
							}
							if got[prime][i*len(got[prime])/n] != word {
								t.Fatalf("a period of %d in %d slots is encoded otherwise at the scale %v", period, slots, scale)
							}
						}
					}
				}
				for i, word := range c.codec.decode(c.basis, wanted, scale) {
					if got := math.Float64frombits(word); !(math.Abs(got-values[i%period]) < 1e-13+1000/scale) {
						t.Fatalf("slot %d is decoded as %v, not %v", i, got, values[i%period])
					}
				}
			}
		}
	}
}

// makeFullSizeParameters has as many matrices as the compiler gives a period, in the ring that it bootstraps in.
func makeFullSizeParameters(period, levels int) Parameters {
	generate := func(bits uint64, count int) []uint64 {
		generator := ring.NewNTTFriendlyPrimesGenerator(bits, 1<<17)
		return succeed(generator.NextDownstreamPrimes(count))
	}
	stages := roundLog2(uint64(period))
	lower, upper := max((stages+4)/5, 2), max((stages+3)/4, 2)
	p := Parameters{Scheme: CKKS, RingDegree: max(2*period, blockWords), Primes: generate(40, 1+lower+levels)}
	p.Slots, p.Bootstrapping = p.RingDegree/2, &Bootstrapping{
		Period: period, Lower: lower, Gain: 1, Upper: generate(50, 8+upper), SpecialPrimes: generate(60, 5),
		EphemeralWeight: 32, Multiples: 13, SineDegree: 31, DoubleAngles: 3, FewKeys: true,
	}
	return p
}

// makeLattigoSettings returns Lattigo's own description of the same bootstrap.
func makeLattigoSettings(p *Parameters) bootstrapping.Parameters {
	const logMessageRatio = 8
	how := p.Bootstrapping
	logScale, logSlots := roundLog2(how.Upper[0]), roundLog2(uint64(how.Period))
	params := succeed(ckks.NewParametersFromLiteral(ckks.ParametersLiteral{
		LogN: p.logN(), Q: slices.Concat(p.Primes, how.Upper), P: how.SpecialPrimes, Xs: p.secretDistribution(),
		LogDefaultScale: logScale - logMessageRatio,
	}))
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
		CoeffsToSlotsParameters: transform(dft.HomomorphicEncode, params.MaxLevel(), how.countUpperMatrices(), 1),
		Mod1ParametersLiteral: mod1.ParametersLiteral{
			LevelQ: len(p.Primes) - 1 + how.countSineLevels(), LogScale: logScale, Mod1Type: mod1.CosContinuous,
			LogMessageRatio: logMessageRatio, K: how.Multiples, Mod1Degree: how.SineDegree, DoubleAngle: how.DoubleAngles,
		},
		EphemeralSecretWeight: how.EphemeralWeight,
		CircuitOrder:          bootstrapping.DecodeThenModUp,
	}
}

// readBenchmarkParameters returns those that benchmarks/bootstrap.py passes, or else typical ones.
func readBenchmarkParameters() (p Parameters) {
	text, isGiven := os.LookupEnv("SLOTWISE_BENCHMARK_PARAMETERS")
	if !isGiven {
		return makeFullSizeParameters(1<<15, 12)
	}
	must(json.Unmarshal([]byte(text), &p))
	return p
}

// BenchmarkLattigosBootstrap takes the same steps as ours, with one sine, since the slots are real.
func BenchmarkLattigosBootstrap(b *testing.B) {
	p := readBenchmarkParameters()
	settings := makeLattigoSettings(&p)
	params := settings.BootstrappingParameters
	secret := rlwe.NewKeyGenerator(params).GenSecretKeyNew()
	keys, _, err := settings.GenEvaluationKeys(secret)
	must(err)
	lattigo := succeed(bootstrapping.NewEvaluator(settings, keys))
	input := rlwe.NewEncryptor(params, secret).EncryptZeroNew(p.Bootstrapping.Lower)
	input.LogDimensions = settings.LogMaxDimensions()
	bootstrap := func() {
		c := succeed(lattigo.SlotsToCoeffs(input, nil))
		c.Scale = rlwe.NewScale(math.Ldexp(1, roundLog2(p.Primes[0])) / lattigo.Mod1Parameters.MessageRatio())
		c, _, err := lattigo.CoeffsToSlots(succeed(lattigo.ModUp(c)))
		must(err)
		succeed(lattigo.EvalMod(c))
	}
	for bootstrap(); b.Loop(); {
		bootstrap()
	}
}

func BenchmarkOurBootstrap(b *testing.B) {
	p := readBenchmarkParameters()
	p.Bootstrapping.Twice = false
	input, output := Type{p.Bootstrapping.Lower, 1 << 30, 1, false}, Type{len(p.Primes) - 1, 1 << 30, 1, false}
	x := &Executable{
		Spec: Spec{Parameters: p, Inputs: []Type{input}}, Values: []Type{input, output}, Outputs: []int{1},
		Instructions: []Instruction{{Opcode: "bootstrap", Results: []int{1}, Operands: []int{0}, Amount: "1"}},
	}
	client, server := makeClient(&x.Spec), succeed(NewServer(x, 1))
	for number := range client.countKeys() {
		must(server.AddKey(0, number, succeed(client.AppendEvaluationKey(nil, number))))
	}
	inputs := encryptInput(client, 0)
	for _, threads := range []int{1, 2} {
		b.Run(fmt.Sprint("threads=", threads), func(b *testing.B) {
			server.abandon()
			server.threads, server.arena = threads, newArena(server.n, threads)
			for evaluateOne(server, 0, inputs); b.Loop(); {
				evaluateOne(server, 0, inputs)
			}
		})
	}
}
