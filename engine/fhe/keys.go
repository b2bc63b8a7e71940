package fhe

import (
	"errors"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// noKey stands for the number of a key where a shift is 0.
const noKey = -1

var errNoSecret = errors.New("the client has no secret key")

// key is an evaluation key as the evaluator uses it.
type key struct {
	rows        [][2]poly // one for each digit
	permutation []uint64
}

// keySet is all the keys of one client.
type keySet struct {
	keys         []*key // by their numbers in the spec
	bootstrapper *bootstrapper
	count        int // of the keys that have arrived, with those of bootstrapping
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
	var made rlwe.EvaluationKey
	if k.Shift == 0 {
		made = generator.GenRelinearizationKeyNew(c.secret, k.parameters()).EvaluationKey
	} else {
		made = generator.GenGaloisKeyNew(k.GaloisElement, c.secret, k.parameters()).EvaluationKey
	}
	return c.appendKey(data, &made, k.UnusedRows)
}

func (c *context) newKeySet() *keySet {
	set := &keySet{keys: make([]*key, len(c.spec.Keys))}
	if c.bootstrapping != nil {
		set.bootstrapper = newBootstrapper(c.bootstrapping)
	}
	return set
}

// setKey unpacks a key over any earlier one of its number, so that two whole sets are never held at once.
func (c *context) setKey(set *keySet, number int, data []byte) (err error) {
	if number < len(c.spec.Keys) {
		err = c.setSwitchingKey(set, number, data)
	} else {
		err = set.bootstrapper.setKey(number-len(c.spec.Keys), data)
	}
	if err == nil {
		set.count = number + 1
	}
	return err
}

func (c *context) setSwitchingKey(set *keySet, number int, data []byte) error {
	k, ready := c.spec.Keys[number], new(key)
	unpacked, err := c.unpackKey(data, k.parameters(), k.UnusedRows)
	if err != nil {
		return err
	}
	for _, row := range listRows(unpacked)[k.UnusedRows:] {
		ready.rows = append(ready.rows, [2]poly{c.flatten(row[0]), c.flatten(row[1])})
	}
	if k.Shift != 0 {
		ready.permutation, err = ring.AutomorphismNTTIndex(c.n, c.params.RingQ().NthRoot(), k.GaloisElement)
		must(err)
	}
	set.keys[number] = ready
	return nil
}

func (k Key) parameters() rlwe.EvaluationKeyParameters {
	return rlwe.EvaluationKeyParameters{LevelQ: &k.Level, BaseTwoDecomposition: &k.DigitBits, Compressed: true}
}

func listRows(k *rlwe.EvaluationKey) []rlwe.VectorQP { return slices.Concat(k.Value...) }
