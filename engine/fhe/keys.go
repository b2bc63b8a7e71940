package fhe

import (
	"errors"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
	"github.com/tuneinsight/lattigo/v6/utils/sampling"

	"slotwise/engine/kernels"
)

// noKey stands for the number of a key where a shift is 0.
const noKey = -1

var errNoSecret = errors.New("the client has no secret key")

// key is an evaluation key as the evaluator uses it.
type key struct {
	rows        [2][][][]uint64 // by part and prime: a weight for each digit
	permutation *kernels.Permutation
	isPermuted  bool // whether its rows have been through the permutation
}

// keySet is all the keys of one client.
type keySet struct {
	keys  []*key // the spec's by their numbers, and then those of bootstrapping
	count int    // of those that have arrived
}

// AppendEvaluationKey makes a key and packs it. The spec's keys are numbered first, and then those of bootstrapping.
func (c *Client) AppendEvaluationKey(data []byte, number int) ([]byte, error) {
	if err := checkNumber("key", number, c.countKeys()); err != nil {
		return nil, err
	}
	if c.secret == nil {
		return nil, errNoSecret
	}
	if number >= len(c.spec.Keys) {
		return c.appendBootstrappingKey(data, number-len(c.spec.Keys))
	}
	k, generator := c.spec.Keys[number], rlwe.NewKeyGenerator(c.params)
	if k.Shift == 0 {
		return c.appendKey(data, &generator.GenRelinearizationKeyNew(c.secret, c.parametersOf(k)).EvaluationKey, k)
	}
	return c.appendKey(data, &generator.GenGaloisKeyNew(k.GaloisElement, c.secret, c.parametersOf(k)).EvaluationKey, k)
}

func (b *basis) parametersOf(k Key) rlwe.EvaluationKeyParameters {
	levelP := b.countSpecial() - 1
	return rlwe.EvaluationKeyParameters{LevelQ: &k.Level, LevelP: &levelP, BaseTwoDecomposition: &k.DigitBits, Compressed: true}
}

// countRows returns how many digits a key serves, with any that it leaves out.
func (b *basis) countRows(k Key) (rows int) {
	levelP := b.countSpecial() - 1
	groups := b.params.BaseRNSDecompositionVectorSize(k.Level, levelP)
	for _, digits := range b.params.BaseTwoDecompositionVectorSize(k.Level, levelP, k.DigitBits)[:groups] {
		rows += digits
	}
	return rows
}

// readKey unpacks a key of the spec or of bootstrapping. It returns nil for one that is sent but not needed.
func (c *context) readKey(number int, data []byte) (*key, error) {
	if number >= len(c.spec.Keys) {
		return c.bootstrapping.readKey(number-len(c.spec.Keys), data)
	}
	k := c.spec.Keys[number]
	if err := c.checkKey(data, k); err != nil {
		return nil, err
	}
	return c.finishKey(c.unpackKey(data, k, k.Level)), nil
}

// unpackKey reads what appendKey packs, and keeps what serves up to a level.
func (b *basis) unpackKey(data []byte, sent Key, level int) *key {
	kept, made := sent, new(key)
	kept.Level = level
	rows, primes, sentPrimes := b.countRows(kept)-sent.UnusedRows, b.listPrimes(level, true), b.listPrimes(sent.Level, true)
	residues := allocateResidues(2*len(primes)*rows, b.n)
	for part := range made.rows {
		made.rows[part] = make([][][]uint64, len(b.moduli))
		for _, prime := range primes {
			made.rows[part][prime], residues = residues[:rows], residues[rows:]
		}
	}
	// The seed stands for the second part of each row in turn, as in Lattigo's Expand. That would copy the whole key.
	source := succeed(sampling.NewKeyedPRNG(data[:seedSize]))
	sampler := ringqp.NewUniformSampler(source, *b.params.RingQP()).AtLevel(sent.Level, b.countSpecial()-1)
	data = data[seedSize:]
	unused := allocateResidues(1, b.n)[0]
	findRow := func(part, row int) poly {
		p := make(poly, len(b.moduli))
		for _, prime := range sentPrimes {
			if p[prime] = unused; row >= 0 && made.rows[part][prime] != nil {
				p[prime] = made.rows[part][prime][row]
			}
		}
		return p
	}
	for row := -sent.UnusedRows; row < rows; row++ {
		if sampler.Read(b.viewAsQP(findRow(1, row), sent.Level, true)); row >= 0 {
			data = b.readPoly(data, findRow(0, row), sentPrimes)
		}
	}
	if sent.Shift != 0 {
		made.permutation = b.findPermutation(sent.GaloisElement)
	}
	return made
}

// permuteRows readies a key for sums of several rotations of one ciphertext.
func (b *basis) permuteRows(k *key) {
	before := make([]uint64, b.n)
	for prime, m := range b.moduli {
		for _, residue := range slices.Concat(k.rows[0][prime], k.rows[1][prime]) {
			copy(before, residue)
			for start := 0; start < b.n; start += blockWords {
				m.Permute(residue[start:], nil, before[k.permutation.Source(start):], k.permutation, start)
			}
		}
	}
	k.isPermuted = true
}

// finishKey turns the rows of a key, which Lattigo has in Montgomery form, into weights.
func (b *basis) finishKey(k *key) *key {
	for prime, m := range b.moduli {
		times := m.Mul(m.Invert(m.Mul(1<<32, 1<<32)), b.overP[prime])
		for _, residue := range slices.Concat(k.rows[0][prime], k.rows[1][prime]) {
			m.ToWeight(residue, residue, times)
		}
	}
	return k
}
