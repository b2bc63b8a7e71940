package fhe

import (
	"encoding/binary"
	"math/bits"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
)

const seedSize = 32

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

func (b *basis) polySize(primes []int) (size int) {
	for _, prime := range primes {
		size += b.n * bits.Len64(b.rings[prime].Modulus) / 8
	}
	return size
}

// Pack serialises ciphertexts. Only their residues are sent, since the program gives their shapes.
func (b *basis) Pack(ciphertexts []*Ciphertext) [][]byte {
	packed := make([][]byte, len(ciphertexts))
	for i, c := range ciphertexts {
		packed[i] = make([]byte, 0, b.size(c.shape))
		for _, part := range c.parts[:c.degree+1] {
			packed[i] = b.appendPoly(packed[i], part, b.primes(c.level, false))
		}
	}
	return packed
}

func (b *basis) unpack(data []byte, c *Ciphertext, s shape) {
	b.reshape(c, s)
	for _, part := range c.parts[:c.degree+1] {
		data = b.readPoly(data, part, b.primes(c.level, false))
	}
}

func (b *basis) size(s shape) int { return (s.degree + 1) * b.polySize(b.primes(s.level, false)) }

// packPolys takes those of a secret or a public key, which have all the primes.
func (b *basis) packPolys(polys ...ringqp.Poly) (data []byte) {
	for _, p := range polys {
		data = b.appendPoly(data, b.flat(p), b.primes(b.q-1, true))
	}
	return data
}

func (b *basis) unpackPolys(data []byte, polys ...ringqp.Poly) {
	for _, p := range polys {
		data = b.readPoly(data, b.flat(p), b.primes(b.q-1, true))
	}
}

// sizes gives the bytes of all that is sent, in a table each: the secret and the public key, the evaluation keys, the
// inputs and the outputs.
func (b *basis) sizes(p *Program) [][]byte {
	whole := uint64(b.polySize(b.primes(b.q-1, true)))
	var inputs, outputs Row
	for _, input := range p.Inputs {
		inputs = append(inputs, uint64(b.size(input.shape())))
	}
	for _, output := range p.Outputs {
		outputs = append(outputs, uint64(b.size(output.shape())))
	}
	return [][]byte{table(Row{whole, 2 * whole}), table(b.keySizes(p)), table(inputs), table(outputs)}
}

func (b *basis) keySize(how rlwe.EvaluationKeyParameters, unused int) uint64 {
	levelQ, levelP, width, _ := rlwe.ResolveEvaluationKeyParameters(*b.params, []rlwe.EvaluationKeyParameters{how})
	rows, groups := -unused, b.params.BaseRNSDecompositionVectorSize(levelQ, levelP)
	for _, digits := range b.params.BaseTwoDecompositionVectorSize(levelQ, levelP, width)[:groups] {
		rows += digits
	}
	return uint64(seedSize + rows*b.polySize(b.primes(levelQ, true)[:levelQ+levelP+2]))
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
	k.Seed = new([seedSize]byte)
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
