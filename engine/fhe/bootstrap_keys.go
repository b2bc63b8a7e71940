package fhe

import (
	"maps"
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/dft"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// The numbers of bootstrapping's first keys. Those of automorphisms follow, in the order of their Galois elements.
const (
	toEphemeralKey = iota
	fromEphemeralKey
	relinearizationKey
)

const notUsed = -1

// bootstrappingKey describes one of bootstrapping's keys.
type bootstrappingKey struct {
	Key       // as it is sent
	usedLevel int
}

func (plan *bootstrappingPlan) listKeys(params ckks.Parameters) {
	top := plan.q - 1
	used := map[uint64]int{params.GaloisElementForComplexConjugation(): plan.sineLevel()}
	use := func(shifts []int, level int) {
		for _, element := range params.GaloisElements(shifts) {
			used[element] = max(used[element], level)
		}
	}
	use(plan.listFolds(), top)
	for _, m := range slices.Concat(plan.toCoefficients, plan.toSlots) {
		use(m.listShifts(), m.level)
	}
	for _, level := range []int{0, top, plan.sineLevel()} {
		plan.keys = append(plan.keys, bootstrappingKey{Key{Level: level}, level})
	}
	sent := used
	if !plan.FewKeys {
		sent = plan.listLattigosKeys(params)
	}
	plan.automorphisms = map[uint64]int{}
	for _, element := range slices.Sorted(maps.Keys(sent)) {
		level, isUsed := used[element]
		if !isUsed {
			level = notUsed
		}
		plan.automorphisms[element] = len(plan.keys)
		// Any shift but 0 marks an automorphism. Its Galois element says which.
		plan.keys = append(plan.keys, bootstrappingKey{Key{Shift: 1, GaloisElement: element, Level: sent[element]}, level})
	}
	for element, level := range used {
		if sent[element] < level {
			panic("its keys do not serve the matrices of bootstrapping")
		}
	}
}

// listLattigosKeys returns the level of each automorphism's key, as programs of format 1 send them.
func (plan *bootstrappingPlan) listLattigosKeys(params ckks.Parameters) map[uint64]int {
	levels := map[uint64]int{}
	add := func(elements []uint64, level int) {
		for _, element := range elements {
			levels[element] = level
		}
	}
	listElements := func(kind dft.Type, matrices []*matrix) []uint64 {
		depths := slices.Repeat([]int{1}, len(matrices))
		return dft.MatrixLiteral{Type: kind, LogSlots: roundLog2(uint64(plan.Period)), Levels: depths, LogBSGSRatio: 1}.GaloisElements(params)
	}
	add(listElements(dft.HomomorphicDecode, plan.toCoefficients), plan.Lower)
	add(listElements(dft.HomomorphicEncode, plan.toSlots), plan.q-1)
	add(append(params.GaloisElements(plan.listFolds()), params.GaloisElementForComplexConjugation()), plan.q-1)
	return levels
}

func (plan *bootstrappingPlan) basisOf(number int) *basis {
	if number == toEphemeralKey {
		return plan.ephemeralBasis
	}
	return plan.basis
}

// BootstrappingKeySizes returns the bytes of each of bootstrapping's keys, which the engine decides. It is never nil.
func (c *context) BootstrappingKeySizes() []int {
	sizes := []int{}
	if plan := c.bootstrapping; plan != nil {
		for number, k := range plan.keys {
			sizes = append(sizes, plan.basisOf(number).measureKey(k.Key))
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
	k, b, secret, generator := plan.keys[number].Key, plan.basisOf(number), c.extended, rlwe.NewKeyGenerator(plan.params)
	var made *rlwe.EvaluationKey
	switch how := b.parametersOf(k); number {
	case toEphemeralKey:
		c.ephemeral = generator.GenSecretKeyWithHammingWeightNew(plan.EphemeralWeight)
		made = generator.GenEvaluationKeyNew(secret, c.ephemeral, how)
	case fromEphemeralKey:
		if c.ephemeral == nil {
			return nil, FormatErrorf("bootstrapping's keys must be asked for in order")
		}
		made, c.ephemeral = generator.GenEvaluationKeyNew(c.ephemeral, secret, how), nil
	case relinearizationKey:
		made = &generator.GenRelinearizationKeyNew(secret, how).EvaluationKey
	default:
		made = &generator.GenGaloisKeyNew(k.GaloisElement, secret, how).EvaluationKey
	}
	if number == len(plan.keys)-1 {
		c.extended = nil
	}
	return b.appendKey(data, made, k)
}

func (plan *bootstrappingPlan) extendSecret(secret *rlwe.SecretKey) *rlwe.SecretKey {
	ringQ, ringP := plan.params.RingQ(), plan.params.RingP()
	extended, scratch := rlwe.NewSecretKey(plan.params), ringQ.NewPoly()
	rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(ringQ, ringQ, secret.Value.Q, scratch, extended.Value.Q)
	rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(ringQ, ringP, secret.Value.Q, scratch, extended.Value.P)
	return extended
}

func (plan *bootstrappingPlan) readKey(number int, data []byte) (*key, error) {
	k, b := plan.keys[number], plan.basisOf(number)
	if err := b.checkKey(data, k.Key); err != nil || k.usedLevel == notUsed {
		return nil, err
	}
	made := b.unpackKey(data, k.Key, k.usedLevel)
	if number == fromEphemeralKey {
		b.sumRows(made)
	}
	return b.finishKey(made), nil
}

// sumRows makes a key of the top level into one for a polynomial so small that all its digits are the same.
func (b *basis) sumRows(k *key) {
	for _, part := range k.rows {
		sums := allocateResidues(len(part), b.n)
		for prime, rows := range part {
			for _, row := range rows {
				b.moduli[prime].Add(sums[prime], sums[prime], row)
			}
			part[prime] = sums[prime : prime+1]
		}
	}
}
