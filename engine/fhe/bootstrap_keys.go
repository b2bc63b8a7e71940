package fhe

import (
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

type keyKind int

const (
	toEphemeral keyKind = iota
	fromEphemeral
	relinearization
	automorphism
)

// bootstrappingKey describes one of bootstrapping's keys.
//
// Lattigo would make them all at once, at the top level and without seeds.
type bootstrappingKey struct {
	kind           keyKind
	galoisElement  uint64
	levelQ, levelP int
}

func (k bootstrappingKey) parameters() rlwe.EvaluationKeyParameters {
	return rlwe.EvaluationKeyParameters{LevelQ: &k.levelQ, LevelP: &k.levelP, Compressed: true}
}

func listBootstrappingKeys(settings bootstrapping.Parameters) []bootstrappingKey {
	params, lower := settings.BootstrappingParameters, settings.SlotsToCoeffsParameters
	top, special := params.MaxLevelQ(), params.MaxLevelP()
	keys := []bootstrappingKey{
		// This one is encrypted under the ephemeral secret, which is secure only with a modulus of two primes.
		{toEphemeral, 0, 0, 0},
		{fromEphemeral, 0, top, special},
		{relinearization, 0, settings.Mod1ParametersLiteral.LevelQ, special},
	}
	upper := settings
	upper.SlotsToCoeffsParameters = settings.CoeffsToSlotsParameters
	high := upper.GaloisElements(params)
	for _, element := range settings.GaloisElements(params) {
		if slices.Contains(high, element) {
			keys = append(keys, bootstrappingKey{automorphism, element, top, special})
		} else {
			keys = append(keys, bootstrappingKey{automorphism, element, lower.LevelQ, special})
		}
	}
	return keys
}

// BootstrappingKeySizes returns the bytes of each of bootstrapping's keys, which Lattigo decides. It is never nil.
func (c *context) BootstrappingKeySizes() []int {
	sizes := []int{}
	if plan := c.bootstrapping; plan != nil {
		for _, k := range plan.keys {
			rows := plan.params.BaseRNSDecompositionVectorSize(k.levelQ, k.levelP)
			sizes = append(sizes, seedSize+rows*plan.measurePoly(plan.listPrimes(k.levelQ, true)[:k.levelQ+k.levelP+2]))
		}
	}
	return sizes
}

// bootstrappingSecrets holds the secrets of bootstrapping's keys, only until the last key that needs each.
type bootstrappingSecrets struct {
	extended  *rlwe.SecretKey // the client's secret, modulo bootstrapping's primes
	ephemeral *rlwe.SecretKey
}

// appendBootstrappingKey makes a key and packs it. Key 0 draws the ephemeral secret, and key 1 uses it up.
func (c *Client) appendBootstrappingKey(data []byte, number int) ([]byte, error) {
	plan := c.bootstrapping
	if c.extended == nil {
		c.extended = plan.extendSecret(c.secret)
	}
	k, secret, generator := plan.keys[number], c.extended, rlwe.NewKeyGenerator(plan.params)
	var made *rlwe.EvaluationKey
	switch k.kind {
	case toEphemeral:
		c.ephemeral = generator.GenSecretKeyWithHammingWeightNew(plan.settings.EphemeralSecretWeight)
		made = generator.GenEvaluationKeyNew(secret, c.ephemeral, k.parameters())
	case fromEphemeral:
		if c.ephemeral == nil {
			return nil, FormatErrorf("bootstrapping's keys must be asked for in order")
		}
		made, c.ephemeral = generator.GenEvaluationKeyNew(c.ephemeral, secret, k.parameters()), nil
	case relinearization:
		made = &generator.GenRelinearizationKeyNew(secret, k.parameters()).EvaluationKey
	case automorphism:
		made = &generator.GenGaloisKeyNew(k.galoisElement, secret, k.parameters()).EvaluationKey
	}
	if number == len(plan.keys)-1 {
		c.extended = nil
	}
	return plan.appendKey(data, made, 0)
}

func (plan *bootstrappingPlan) extendSecret(secret *rlwe.SecretKey) *rlwe.SecretKey {
	ringQ, ringP := plan.params.RingQ(), plan.params.RingP()
	extended, scratch := rlwe.NewSecretKey(plan.params), ringQ.NewPoly()
	rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(ringQ, ringQ, secret.Value.Q, scratch, extended.Value.Q)
	rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(ringQ, ringP, secret.Value.Q, scratch, extended.Value.P)
	return extended
}

func (b *bootstrapper) setKey(number int, data []byte) error {
	k := b.keys[number]
	unpacked, err := b.unpackKey(data, k.parameters(), 0)
	if err != nil {
		return err
	}
	switch k.kind {
	case toEphemeral:
		b.received.EvkDenseToSparse = unpacked
	case fromEphemeral:
		b.received.EvkSparseToDense = unpacked
	case relinearization:
		b.received.RelinearizationKey = &rlwe.RelinearizationKey{EvaluationKey: *unpacked}
	case automorphism:
		galois := &rlwe.GaloisKey{GaloisElement: k.galoisElement, NthRoot: b.params.RingQ().NthRoot(), EvaluationKey: *unpacked}
		b.received.GaloisKeys[k.galoisElement] = galois
	}
	// Lattigo's evaluator takes long to make. It points to the keys, so it serves those that replace them too.
	if number == len(b.keys)-1 && b.evaluator == nil {
		b.evaluator, err = bootstrapping.NewEvaluator(b.settings, &b.received)
	}
	return err
}
