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
			if part < len(kept) && b.prime < e.q {
				addend = b.of(kept[part])
			}
			b.DotOperands(b.of(p), addend, digits, k.rows[part][b.prime], b.start)
		}
	})
	return total
}

// blockSum is one block of both parts of a sum modulo QP.
type blockSum struct {
	words [2][]uint64
	soFar [2][]uint64 // the words, or those of its only term, or nil for zero
}

// next returns where to write a part plus something more, and the part so far.
func (s *blockSum) next(part int) (out, addend []uint64) {
	addend, s.soFar[part] = s.soFar[part], s.words[part]
	return s.words[part], addend
}

// add adds a block of a ciphertext.
func (s *blockSum) add(a *Ciphertext, b block) {
	for part := 0; part < 2 && a.hasResidue(b.prime); part++ {
		if s.soFar[part] == nil {
			s.soFar[part] = b.of(a.parts[part])
		} else {
			out, addend := s.next(part)
			b.Add(out, addend, b.of(a.parts[part]))
		}
	}
}

func (s shape) hasResidue(prime int) bool { return s.extended || prime <= s.level }

// addRotatedBlock adds a block of each rotation of a to a sum. A nil key stands for no rotation.
//
// A product with a key is permuted after it is reduced. Keys that are permuted already take permuted digits instead, so
// that the products with several of them are reduced once.
func addRotatedBlock(sum blockSum, s *scratch, a *Ciphertext, keys []*key, digits [][]uint64, b block) {
	blocks, moved := s.takeBlocks(1+len(keys)*len(digits)), 0
	room, blocks := blocks[0], blocks[1:]
	weights := [2][][]uint64{}
	weights[0], weights[1] = s.takeTerms(len(blocks))
	for _, k := range keys {
		if k == nil {
			sum.add(a, b)
			continue
		}
		source := block{b.Modulus, b.prime, k.permutation.Source(b.start)}
		var kept [2][]uint64
		if a.hasResidue(b.prime) {
			kept[0] = source.of(a.parts[0])
		}
		for part, words := range kept {
			if !k.isPermuted {
				b.DotOperands(room, words, digits, k.rows[part][b.prime], source.start)
				words = room
			}
			if words != nil {
				out, addend := sum.next(part)
				b.Permute(out, addend, words, k.permutation, b.start)
			}
		}
		for row := 0; row < len(digits) && k.isPermuted; row, moved = row+1, moved+1 {
			b.Permute(blocks[moved], nil, source.in(digits[row]), k.permutation, b.start)
			weights[0][moved], weights[1][moved] = b.in(k.rows[0][b.prime][row]), b.in(k.rows[1][b.prime][row])
		}
	}
	for part := range weights {
		if out, addend := sum.next(part); moved > 0 {
			b.DotOperands(out, addend, blocks[:moved], weights[part][:moved], 0)
		} else if addend == nil {
			clear(out)
		} else {
			copy(out, addend)
		}
	}
}

func (b block) sumOf(c *Ciphertext, isSet bool) (sum blockSum) {
	if sum.words = [2][]uint64{b.of(c.parts[0]), b.of(c.parts[1])}; isSet {
		sum.soFar = sum.words
	}
	return sum
}

func hasKey(keys []*key) bool {
	return slices.ContainsFunc(keys, func(k *key) bool { return k != nil })
}

// forEachRotationBlock is forEachDigitBlock for rotations of a. If there is no key, it makes no digits.
func (e evaluator) forEachRotationBlock(a *Ciphertext, keys []*key, how splitting, do func(*scratch, block, [][]uint64)) {
	if !hasKey(keys) {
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
		for i, out := range outs {
			addRotatedBlock(b.sumOf(out, false), s, a, keys[i:i+1], digits, b)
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
	// Terms that only add go with the first rotation, while its blocks are in the cache.
	var addends []*Ciphertext
	for i := len(terms) - 1; i >= 0 && len(terms) > 1; i-- {
		if term := terms[i]; !hasKey(term.keys) {
			addends = append(addends, slices.Repeat([]*Ciphertext{term.operand}, len(term.keys))...)
			terms = slices.Delete(terms, i, i+1)
		}
	}
	// A thread takes a sum that no other is adding to. Sums modulo a prime are the same in any order.
	sums := make(chan *Ciphertext, len(terms))
	e.forEach(len(terms), e.countSwitchPasses(terms[0].operand.level), func(e evaluator, number int) {
		sum := new(Ciphertext)
		select {
		case sum = <-sums:
		default:
		}
		e.addRotations(sum, terms[number], how, unless(number > 0, addends)...)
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

// addRotations adds rotations and any other ciphertexts to an extended sum. A new one counts as zero.
func (e evaluator) addRotations(sum *Ciphertext, term rotations, how splitting, addends ...*Ciphertext) {
	a, isNew := term.operand, sum.parts[0] == nil
	e.reshape(sum, shape{1, a.level, true})
	e.forEachRotationBlock(a, term.keys, how, func(s *scratch, b block, digits [][]uint64) {
		total := b.sumOf(sum, !isNew)
		for _, addend := range addends {
			total.add(addend, b)
		}
		addRotatedBlock(total, s, a, term.keys, digits, b)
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
