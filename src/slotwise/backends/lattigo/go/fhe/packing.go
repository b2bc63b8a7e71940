package fhe

import (
	"encoding/binary"
	"math/bits"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// On the wire a residue takes as many bits as its prime has. They fill 64-bit words from the low end, little-endian.

func (b *basis) appendPoly(data []byte, p poly, primes []int) []byte {
	for _, prime := range primes {
		width, filled, word := bits.Len64(b.rings[prime].Modulus), 0, uint64(0)
		for _, residue := range p[prime] {
			word |= residue << filled
			if filled += width; filled >= 64 {
				filled -= 64
				data, word = binary.LittleEndian.AppendUint64(data, word), residue>>(width-filled)
			}
		}
	}
	return data
}

// readPoly returns the rest of the data.
func (b *basis) readPoly(data []byte, p poly, primes []int) []byte {
	for _, prime := range primes {
		width, left, word := bits.Len64(b.rings[prime].Modulus), 0, uint64(0)
		for i := range p[prime] {
			residue := word
			if left < width {
				next := binary.LittleEndian.Uint64(data)
				residue, word, data, left = word|next<<left, next>>(width-left), data[8:], left+64
			} else {
				word >>= width
			}
			p[prime][i], left = residue&(1<<width-1), left-width
		}
	}
	return data
}

// Pack serialises ciphertexts: for each a byte for its degree, one for its level, and its parts.
func (b *basis) Pack(ciphertexts []*Ciphertext) (data []byte) {
	for _, c := range ciphertexts {
		data = append(data, byte(c.degree), byte(c.level))
		for _, part := range c.parts[:c.degree+1] {
			data = b.appendPoly(data, part, b.primes(c.level, false))
		}
	}
	return data
}

// Unpack fills the buffers from what Pack made.
func (b *basis) Unpack(data []byte, ciphertexts []*Ciphertext) {
	for _, c := range ciphertexts {
		b.reshape(c, shape{int(data[0]), int(data[1]), false})
		data = data[2:]
		for _, part := range c.parts[:c.degree+1] {
			data = b.readPoly(data, part, b.primes(c.level, false))
		}
	}
}

// packKey writes a seed that stands for one half of a key, and the other half. It leaves out some rows at the start.
func (b *basis) packKey(k *rlwe.EvaluationKey, unused int) []byte {
	rows, primes := rowsOf(k)[unused:], b.primesOf(k)
	data := append(make([]byte, 0, len(k.Seed)+8*b.n*len(primes)*len(rows)), k.Seed[:]...)
	for _, row := range rows {
		data = b.appendPoly(data, b.flat(row[0]), primes)
	}
	return data
}

func (b *basis) unpackKey(data []byte, how rlwe.EvaluationKeyParameters, unused int) *rlwe.EvaluationKey {
	k := rlwe.NewEvaluationKey(b.params, how)
	k.Seed = new([32]byte)
	data = data[copy(k.Seed[:], data):]
	must(k.Expand(b.params, nil))
	for _, row := range rowsOf(k)[unused:] {
		data = b.readPoly(data, b.flat(row[0]), b.primesOf(k))
	}
	return k
}

func (b *basis) primesOf(k *rlwe.EvaluationKey) []int {
	return b.primes(k.LevelQ(), true)[:k.LevelQ()+k.LevelP()+2]
}
