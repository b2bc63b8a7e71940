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

// bootstrappingKey describes one. Lattigo would make them all at once, at the top level and without seeds.
type bootstrappingKey struct {
	kind           keyKind
	galoisElement  uint64
	levelQ, levelP int
}

func (k bootstrappingKey) parameters() rlwe.EvaluationKeyParameters {
	return rlwe.EvaluationKeyParameters{LevelQ: &k.levelQ, LevelP: &k.levelP, Compressed: true}
}

func bootstrappingKeys(settings bootstrapping.Parameters) []bootstrappingKey {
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

func (how *Bootstrapping) makeKeys(c *Client, send func(number int, data []byte)) {
	settings := how.settings(c.program)
	params := settings.BootstrappingParameters
	b, generator := newBasis(params.GetRLWEParameters()), rlwe.NewKeyGenerator(params)
	secret, scratch := rlwe.NewSecretKey(params), params.RingQ().NewPoly()
	rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(params.RingQ(), params.RingQ(), c.secret.Value.Q, scratch, secret.Value.Q)
	rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(params.RingQ(), params.RingP(), c.secret.Value.Q, scratch, secret.Value.P)
	ephemeral := generator.GenSecretKeyWithHammingWeightNew(settings.EphemeralSecretWeight)
	for number, k := range bootstrappingKeys(settings) {
		var made *rlwe.EvaluationKey
		switch k.kind {
		case toEphemeral:
			made = generator.GenEvaluationKeyNew(secret, ephemeral, k.parameters())
		case fromEphemeral:
			made = generator.GenEvaluationKeyNew(ephemeral, secret, k.parameters())
		case relinearization:
			made = &generator.GenRelinearizationKeyNew(secret, k.parameters()).EvaluationKey
		case automorphism:
			made = &generator.GenGaloisKeyNew(k.galoisElement, secret, k.parameters()).EvaluationKey
		}
		send(number, b.packKey(made, 0))
	}
}

func (how *Bootstrapping) keySizes(program *Program) (sizes Row) {
	settings := how.settings(program)
	b := newBasis(settings.BootstrappingParameters.GetRLWEParameters())
	for _, k := range bootstrappingKeys(settings) {
		sizes = append(sizes, b.keySize(k.parameters(), 0))
	}
	return sizes
}

func (b *bootstrapper) setKey(number int, data []byte) {
	k := b.wanted[number]
	received := b.unpackKey(data, k.parameters(), 0)
	switch k.kind {
	case toEphemeral:
		b.keys.EvkDenseToSparse = received
	case fromEphemeral:
		b.keys.EvkSparseToDense = received
	case relinearization:
		b.keys.RelinearizationKey = &rlwe.RelinearizationKey{EvaluationKey: *received}
	case automorphism:
		root := b.params.RingQ().NthRoot()
		b.keys.GaloisKeys[k.galoisElement] = &rlwe.GaloisKey{GaloisElement: k.galoisElement, NthRoot: root, EvaluationKey: *received}
	}
	if number == len(b.wanted)-1 && b.evaluator == nil {
		var err error
		b.evaluator, err = bootstrapping.NewEvaluator(b.settings, &b.keys)
		must(err)
	}
}
