package fhe

import (
	"cmp"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// key is an evaluation key as the evaluator uses it.
type key struct {
	Key
	rows        [][2]poly // one for each digit
	permutation []uint64
}

// EvaluationKey makes one of the program's keys, as it is sent: a seed that stands for one half, and the other half.
func (c *Client) EvaluationKey(k Key) []byte {
	generator := rlwe.NewKeyGenerator(c.params)
	var made rlwe.EvaluationKey
	if k.Shift == 0 {
		made = generator.GenRelinearizationKeyNew(c.secret, c.program.keyParameters(k)).EvaluationKey
	} else {
		made = generator.GenGaloisKeyNew(c.program.galoisElement(c.params, k.Shift), c.secret, c.program.keyParameters(k)).EvaluationKey
	}
	data := append([]byte(nil), made.Seed[:]...)
	for _, row := range c.program.rowsInUse(k, &made) {
		data = c.appendPoly(data, c.flat(row[0]), c.primes(k.Level, true))
	}
	return data
}

// SetKey takes what EvaluationKey made.
func (e *Evaluator) SetKey(k Key, data []byte) {
	received := rlwe.NewEvaluationKey(e.params, e.program.keyParameters(k))
	received.Seed = new([32]byte)
	data = data[copy(received.Seed[:], data):]
	must(received.Expand(e.params, nil))
	ready := &key{Key: k}
	for _, row := range e.program.rowsInUse(k, received) {
		ready.rows = append(ready.rows, [2]poly{e.flat(row[0]), e.flat(row[1])})
		data = e.readPoly(data, e.flat(row[0]), e.primes(k.Level, true))
	}
	var err error
	ready.permutation, err = ring.AutomorphismNTTIndex(e.n, e.params.RingQ().NthRoot(), e.program.galoisElement(e.params, k.Shift))
	must(err)
	others := slices.DeleteFunc(e.keys[k.Shift], func(other *key) bool { return other.Key == k })
	e.keys[k.Shift] = append(others, ready)
}

// keyFor finds a key that reaches the level, and there has the digits of the given width.
func (e *Evaluator) keyFor(shift, digitBits, level int) *key {
	whole := 0
	for _, r := range e.rings[:level+1] {
		whole = max(whole, size(r))
	}
	width := func(bits int) int { return min(cmp.Or(bits, whole), whole) }
	serves := func(k *key) bool { return k.Level >= level && width(k.DigitBits) == width(digitBits) }
	return e.keys[shift][slices.IndexFunc(e.keys[shift], serves)]
}

func (p *Program) keyParameters(k Key) rlwe.EvaluationKeyParameters {
	return rlwe.EvaluationKeyParameters{LevelQ: &k.Level, BaseTwoDecomposition: &k.DigitBits, Compressed: true}
}

func (p *Program) rowsInUse(k Key, evaluationKey *rlwe.EvaluationKey) (rows []rlwe.VectorQP) {
	for _, ofPrime := range evaluationKey.Value {
		rows = append(rows, ofPrime...)
	}
	if p.RoundsLowDigit && k.Shift != 0 {
		return rows[1:]
	}
	return rows
}

func (p *Program) galoisElement(params *rlwe.Parameters, shift int) uint64 {
	if half := params.N() / 2; p.Scheme != CKKS && shift >= half {
		return params.RingQ().NthRoot() - params.GaloisElement(shift-half)
	}
	return params.GaloisElement(shift)
}
