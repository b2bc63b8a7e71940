package fhe

import "slices"

// A key switch decomposes a polynomial into digits, multiplies those by a key modulo QP, and divides by P. Rotations of
// one ciphertext share the first step, and a sum of rotations shares the last.

// Relinearize returns a, brought from degree 2 to degree 1. An extended result is not divided by P.
func (e evaluator) Relinearize(a *Ciphertext, k *key, how splitting, extended bool) *Ciphertext {
	return e.finishSwitch(e.switchKey(a.parts[:2], e.decompose(a.parts[2], a.level, how), k), extended)
}

// switchKey returns the product of some digits and a key, plus the parts that need no switch. It is extended.
func (e evaluator) switchKey(kept []poly, d *decomposition, k *key) *Ciphertext {
	total := e.newCiphertext(shape{1, d.level, true})
	e.forEachDigitBlock(d, 1, func(s *scratch, b block, digits [][]uint64) {
		for part, p := range total.parts[:2] {
			var addend []uint64
			if part < len(kept) {
				addend = e.liftBlock(b.of(p), kept[part], false, b)
			}
			k.multiply(b.of(p), addend, digits, part, b)
		}
	})
	return total
}

// multiply writes a block of the inner product of the digits and one part of the key, plus an addend that may be nil.
func (k *key) multiply(out, addend []uint64, digits [][]uint64, part int, b block) {
	b.Dot(out, addend, digits, k.rows[part][b.prime], b.start)
}

// liftBlock returns a block of p as it is modulo QP, or nil for zero. It writes to room if it must.
func (e evaluator) liftBlock(room []uint64, p poly, isExtended bool, b block) []uint64 {
	switch {
	case isExtended || e.countSpecial() == 0:
		return b.of(p)
	case b.prime >= e.q:
		return nil
	}
	b.Scale(room, b.of(p), e.p[b.prime])
	return room
}

// rotateBlock writes a block of one part of a rotation of a, modulo QP, plus an addend that may be nil.
//
// A nil key stands for no rotation. The room is a block of scratch space.
func (e evaluator) rotateBlock(out, addend, room []uint64, a *Ciphertext, k *key, digits [][]uint64, part int, b block) {
	if k == nil {
		switch lifted := e.liftBlock(room, a.parts[part], a.extended, b); {
		case lifted != nil && addend != nil:
			b.Add(out, addend, lifted)
		case lifted == nil && addend == nil:
			clear(out)
		default:
			copy(out, lifted)
			copy(out, addend)
		}
		return
	}
	source := block{b.Modulus, b.prime, k.permutation.Source(b.start)}
	var kept []uint64
	if part == 0 {
		kept = e.liftBlock(room, a.parts[0], a.extended, source)
	}
	k.multiply(room, kept, digits, part, source)
	b.Permute(out, addend, room, k.permutation, b.start)
}

// forEachRotationBlock is forEachDigitBlock for rotations of a. If there is no key, it makes no digits.
func (e evaluator) forEachRotationBlock(a *Ciphertext, keys []*key, how splitting, do func(*scratch, block, [][]uint64)) {
	if !slices.ContainsFunc(keys, func(k *key) bool { return k != nil }) {
		e.forEachBlock(e.listPrimes(a.level, true), 4*len(keys), func(s *scratch, b block) { do(s, b, nil) })
		return
	}
	source := a.parts[1]
	if a.extended && e.countSpecial() > 0 {
		source = e.grow(nil, e.listPrimes(a.level, false))
		defer e.giveBack(source)
		e.divide(source, a.parts[1], e.listSpecial(), a.level)
	}
	e.forEachDigitBlock(e.decompose(source, a.level, how), len(keys), do)
}

// Rotate returns a with its slots moved toward lower indices, by the shift of each key. A nil key stands for 0.
//
// Extended results are not divided by P.
func (e evaluator) Rotate(a *Ciphertext, keys []*key, how splitting, extended bool) []*Ciphertext {
	outs := make([]*Ciphertext, len(keys))
	for i := range outs {
		outs[i] = e.newCiphertext(shape{1, a.level, true})
	}
	e.forEachRotationBlock(a, keys, how, func(s *scratch, b block, digits [][]uint64) {
		for i, k := range keys {
			for part := range 2 {
				e.rotateBlock(b.of(outs[i].parts[part]), nil, s.takeBlocks(1)[0], a, k, digits, part, b)
			}
		}
	})
	e.forEach(len(outs), e.countSwitchPasses(a.level), func(e evaluator, i int) { e.finishSwitch(outs[i], extended) })
	return outs
}

// countSwitchPasses returns about the cost of a key switch. It is more than that of any loop inside one.
func (b *basis) countSwitchPasses(level int) int {
	return 8 * transformPasses * (level + 2) * (level + 1 + b.countSpecial())
}

// rotations is the terms of a sum that rotate one operand, by the shift of each key.
type rotations struct {
	operand *Ciphertext
	keys    []*key
}

// RotateSum returns a sum of rotations. An extended result is not divided by P.
func (e evaluator) RotateSum(terms []rotations, how splitting, extended bool) *Ciphertext {
	// A thread takes a sum that no other is adding to. Sums modulo a prime are the same in any order.
	sums := make(chan *Ciphertext, len(terms))
	e.forEach(len(terms), e.countSwitchPasses(terms[0].operand.level), func(e evaluator, number int) {
		sum := new(Ciphertext)
		select {
		case sum = <-sums:
		default:
		}
		e.addRotations(sum, terms[number], how)
		sums <- sum
	})
	close(sums)
	total := <-sums
	for sum := range sums {
		e.Add(total, total, sum)
		e.free(sum)
	}
	return e.finishSwitch(total, extended)
}

// addRotations adds to an extended sum. A new one counts as zero.
func (e evaluator) addRotations(sum *Ciphertext, term rotations, how splitting) {
	a, isNew := term.operand, sum.parts[0] == nil
	e.reshape(sum, shape{1, a.level, true})
	e.forEachRotationBlock(a, term.keys, how, func(s *scratch, b block, digits [][]uint64) {
		for i, k := range term.keys {
			for part := range 2 {
				out := b.of(sum.parts[part])
				e.rotateBlock(out, unless(isNew && i == 0, out), s.takeBlocks(1)[0], a, k, digits, part, b)
			}
		}
	})
}

// finishSwitch divides a total by P in place, unless it is to stay extended.
func (e evaluator) finishSwitch(total *Ciphertext, extended bool) *Ciphertext {
	if !extended && e.countSpecial() > 0 {
		e.modDown(total, total, e.listSpecial(), total.level)
	}
	total.extended = extended
	return total
}
