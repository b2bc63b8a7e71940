package fhe

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

const (
	// A chi-square statistic with 8 degrees of freedom exceeds this once in 2e13, and a fixed weight only makes that
	// rarer. These tests take fewer than 100 such statistics, so they raise a false alarm less than once in 1e11.
	maxChiSquare = 80
	sampleCount  = 8
)

// forEachRing runs a test for a public-key client of each kind of ring, with and without special primes.
func forEachRing(t *testing.T, test func(t *testing.T, c *Client)) {
	invariant := makeParameters(CKKS, 1<<11, 1)
	invariant.Slots = invariant.RingDegree
	for name, p := range map[string]Parameters{
		"BGV": makeParameters(BGV, 1<<11, 0), "BFV": makeParameters(BFV, 1<<11, 1),
		"CKKS": makeParameters(CKKS, 1<<11, 2), "conjugate-invariant": invariant,
	} {
		t.Run(name, func(t *testing.T) { test(t, makeClient(makePublicKeySpec(p))) })
	}
}

// makePublicKeySpec returns a spec with an input at each level.
func makePublicKeySpec(p Parameters) *Spec {
	spec := &Spec{Parameters: p}
	spec.Parameters.PublicKey = true
	scale := 1.0
	if p.Scheme == CKKS {
		scale = 1 << 30
	}
	for level := range p.Primes {
		spec.Inputs = append(spec.Inputs, Type{Level: level, Scale: scale, Degree: 1})
	}
	return spec
}

// recoverTernary returns the coefficients of a transformed residue, in multiples of a unit.
func recoverTernary(r *ring.SubRing, words []uint64, unit float64) []int {
	words = slices.Clone(words)
	r.INTT(words, words)
	coefficients := make([]int, len(words))
	for i, word := range words {
		centered := int64((word+r.Modulus/2)%r.Modulus) - int64(r.Modulus/2)
		coefficients[i] = int(math.Round(float64(centered) / unit))
	}
	return coefficients
}

func recoverSecret(b *basis, secret *rlwe.SecretKey) []int {
	words := make([]uint64, b.n)
	b.params.RingQ().SubRings[0].IMForm(secret.Value.Q.Coeffs[0], words)
	return recoverTernary(b.params.RingQ().SubRings[0], words, 1)
}

// recoverMasks encrypts zeros under a public key that is a constant, which lifts each mask far above the noise.
func recoverMasks(c *Client, level int) (masks [][]int) {
	const unit = 1 << 20
	constant := big.NewInt(unit)
	if c.countSpecial() > 0 { // encryption divides by the first special prime
		constant.Mul(constant, new(big.Int).SetUint64(c.moduli[c.q].Q))
	}
	public := rlwe.NewPublicKey(c.params)
	for prime, m := range c.moduli {
		residue := m.Mul(reduce(constant, m), m.Mul(1<<32, 1<<32)) // in Montgomery form
		copy(c.flatten(public.Value[0])[prime], slices.Repeat([]uint64{residue}, c.n))
	}
	must(c.SetPublicKey(c.appendPolys(nil, public.Value...)))
	for range sampleCount {
		ciphertext := succeed(c.Encrypt([]int{level}, []Row{{0}}))[0]
		masks = append(masks, recoverTernary(c.params.RingQ().SubRings[level], ciphertext.parts[0][level], unit))
	}
	return masks
}

// measureChiSquare returns how far nine counts are from being equal.
func measureChiSquare(counts [3][3]float64) (statistic float64) {
	cells, expected := slices.Concat(counts[0][:], counts[1][:], counts[2][:]), 0.0
	for _, count := range cells {
		expected += count / 9
	}
	for _, count := range cells {
		statistic += (count - expected) * (count - expected) / expected
	}
	return statistic
}

// measureNeighbours returns the chi-square of the nine pairs of neighbours. Pairs that overlap are not independent, so
// those at even and at odd places are counted apart.
func measureNeighbours(samples [][]int) float64 {
	var counts [2][3][3]float64
	for _, sample := range samples {
		for i := range len(sample) - 1 {
			counts[i%2][sample[i]+1][sample[i+1]+1]++
		}
	}
	return max(measureChiSquare(counts[0]), measureChiSquare(counts[1]))
}

// measurePlaces returns the chi-square of the three values in each third of a polynomial.
func measurePlaces(samples [][]int) float64 {
	var counts [3][3]float64
	for _, sample := range samples {
		third := len(sample) / 3
		for i, coefficient := range sample[:3*third] {
			counts[i/third][coefficient+1]++
		}
	}
	return measureChiSquare(counts)
}

func expectDenseAndUncorrelated(t *testing.T, samples [][]int) {
	t.Helper()
	for i, sample := range samples {
		if slices.Min(sample) != -1 || slices.Max(sample) != 1 {
			t.Fatal("a sample is not ternary")
		}
		if weight := len(slices.DeleteFunc(slices.Clone(sample), func(x int) bool { return x == 0 })); weight != 2*len(sample)/3 {
			t.Errorf("a sample of %d coefficients has weight %d", len(sample), weight)
		}
		if i > 0 && slices.Equal(sample, samples[i-1]) {
			t.Error("a sample is repeated")
		}
	}
	if statistic := measureNeighbours(samples); statistic > maxChiSquare {
		t.Errorf("neighbours are correlated: chi-square is %.0f", statistic)
	}
	if statistic := measurePlaces(samples); statistic > maxChiSquare {
		t.Errorf("values are unevenly placed: chi-square is %.0f", statistic)
	}
}

func TestSecretKeysAreDenseAndUncorrelated(t *testing.T) {
	forEachRing(t, func(t *testing.T, c *Client) {
		var secrets [][]int
		for range sampleCount {
			c.GenerateSecret()
			secrets = append(secrets, recoverSecret(c.basis, c.secret))
		}
		expectDenseAndUncorrelated(t, secrets)
	})
}

func TestMasksAreDenseAndUncorrelatedAtEveryLevel(t *testing.T) {
	forEachRing(t, func(t *testing.T, c *Client) {
		for level := range c.q {
			expectDenseAndUncorrelated(t, recoverMasks(c, level))
		}
	})
}

func TestBootstrappingHasTheSameDistribution(t *testing.T) {
	c := makeClient(&makeBootstrappingExecutable(16, 1, false).Spec)
	if c.bootstrapping.params.Xs() != c.params.Xs() {
		t.Errorf("its distribution is %v", c.bootstrapping.params.Xs())
	}
}

// withDefaultSampler returns a client's parameters with Lattigo's default distribution of secrets.
func withDefaultSampler(c *Client) rlwe.Parameters {
	literal := c.params.ParametersLiteral()
	literal.Xs = nil
	if c.countSpecial() == 0 {
		literal.P = nil
	}
	return succeed(rlwe.NewParametersFromLiteral(literal))
}

func TestTheStatisticCatchesLattigosDefaultSampler(t *testing.T) {
	c := makeClient(makePublicKeySpec(makeParameters(CKKS, 1<<11, 1)))
	params := withDefaultSampler(c)
	c.params = &params
	var secrets [][]int
	for range sampleCount {
		c.GenerateSecret()
		secrets = append(secrets, recoverSecret(c.basis, c.secret))
	}
	for name, samples := range map[string][][]int{"secrets": secrets, "masks": recoverMasks(c, 1)} {
		if statistic := measureNeighbours(samples); statistic < 10*maxChiSquare {
			t.Errorf("chi-square of its %s is only %.0f", name, statistic)
		}
	}
}

func TestASecretKeyOfAnyWeightLoads(t *testing.T) {
	forEachRing(t, func(t *testing.T, c *Client) {
		generator := rlwe.NewKeyGenerator(withDefaultSampler(c))
		for _, secret := range []*rlwe.SecretKey{generator.GenSecretKeyNew(), generator.GenSecretKeyWithHammingWeightNew(c.n)} {
			stored := c.appendPolys(nil, secret.Value)
			must(c.SetSecretKey(stored))
			expectSlots(t, c.spec.Parameters, decryptOne(c, c.spec.Inputs[0], encryptInput(c, 1, 2)[0]), 1, 2)
			if !slices.Equal(succeed(c.AppendSecretKey(nil)), stored) {
				t.Error("the secret key has changed")
			}
		}
	})
}

func BenchmarkPublicKeyEncryption(b *testing.B) {
	for _, sampler := range []string{"fixed weight", "default"} {
		for _, level := range []int{0, 2} {
			b.Run(fmt.Sprintf("%s/level %d", sampler, level), func(b *testing.B) {
				c := makeClient(makePublicKeySpec(makeParameters(CKKS, 1<<13, 1)))
				if sampler == "default" {
					params := withDefaultSampler(c)
					c.params = &params
					c.GenerateSecret()
				}
				for b.Loop() {
					succeed(c.Encrypt([]int{level}, []Row{{0, 0}}))
				}
			})
		}
	}
}
