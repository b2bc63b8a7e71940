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

// keySet is all the keys of one client.
type keySet struct {
	keys      map[int][]*key // by shift
	refresher refresher
}

// UseKeys turns to the keys of a client, for SetKey and for Run.
func (e *Evaluator) UseKeys(client uint64) {
	if e.clients[client] == nil {
		e.clients[client] = &keySet{keys: map[int][]*key{}}
		if e.program.Bootstrapping != nil {
			e.clients[client].refresher = e.program.Bootstrapping.start(e.program)
		}
	}
	e.keySet = e.clients[client]
}

// DropKeys forgets those of a client. UseKeys must follow.
func (e *Evaluator) DropKeys(client uint64) {
	delete(e.clients, client)
	e.keySet = nil
}

// EvaluationKeys makes them one by one, as they are sent: the program's own, and then those of its bootstrapping.
func (c *Client) EvaluationKeys(send func(number int, data []byte)) {
	for number, k := range c.program.Keys {
		send(number, c.evaluationKey(k))
	}
	if how := c.program.Bootstrapping; how != nil {
		how.makeKeys(c, func(number int, data []byte) { send(len(c.program.Keys)+number, data) })
	}
}

func (b *basis) keySizes(p *Program) (sizes Row) {
	for _, k := range p.Keys {
		sizes = append(sizes, b.keySize(p.keyParameters(k), p.unusedRows(k)))
	}
	if p.Bootstrapping != nil {
		sizes = append(sizes, p.Bootstrapping.keySizes(p)...)
	}
	return sizes
}

func (c *Client) evaluationKey(k Key) []byte {
	generator := rlwe.NewKeyGenerator(c.params)
	var made rlwe.EvaluationKey
	if k.Shift == 0 {
		made = generator.GenRelinearizationKeyNew(c.secret, c.program.keyParameters(k)).EvaluationKey
	} else {
		made = generator.GenGaloisKeyNew(c.program.galoisElement(c.params, k.Shift), c.secret, c.program.keyParameters(k)).EvaluationKey
	}
	return c.packKey(&made, c.program.unusedRows(k))
}

// SetKey takes what EvaluationKeys made, in that order.
func (e *Evaluator) SetKey(number int, data []byte) {
	if own := len(e.program.Keys); number >= own {
		e.refresher.setKey(number-own, data)
		return
	}
	k := e.program.Keys[number]
	ready, unused := &key{Key: k}, e.program.unusedRows(k)
	for _, row := range rowsOf(e.unpackKey(data, e.program.keyParameters(k), unused))[unused:] {
		ready.rows = append(ready.rows, [2]poly{e.flat(row[0]), e.flat(row[1])})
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

// unusedRows counts them, from the first.
func (p *Program) unusedRows(k Key) int {
	if p.RoundsLowDigit && k.Shift != 0 {
		return 1
	}
	return 0
}

func rowsOf(k *rlwe.EvaluationKey) []rlwe.VectorQP { return slices.Concat(k.Value...) }

func (p *Program) galoisElement(params *rlwe.Parameters, shift int) uint64 {
	if half := params.N() / 2; p.Scheme != CKKS && shift >= half {
		return params.RingQ().NthRoot() - params.GaloisElement(shift-half)
	}
	return params.GaloisElement(shift)
}
