package fhe

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
)

const seedSize = 32

// appendPoly packs the residues of p modulo some primes.
//
// A residue takes as many bits as its prime has. They fill 64-bit words from the low end, little-endian.
func (b *basis) appendPoly(data []byte, p poly, primes []int) []byte {
	for _, prime := range primes {
		width := bits.Len64(b.moduli[prime].Q)
		start, size := len(data), b.n*width/8
		data = slices.Grow(data, size)[:start+size]
		packResidues(data[start:], p[prime], uint(width))
	}
	return data
}

// readPoly unpacks what appendPoly packs, and returns the rest of the data.
func (b *basis) readPoly(data []byte, p poly, primes []int) []byte {
	for _, prime := range primes {
		width := bits.Len64(b.moduli[prime].Q)
		size := b.n * width / 8
		done := b.moduli[prime].UnpackFirst(p[prime], data[:size])
		unpackResidues(data[done*width/8:size], p[prime][done:], uint(width))
		data = data[size:]
	}
	return data
}

// packResidues writes residues of fewer than 64 bits, which must fill whole words.
//
// Packing is most of the time that a request adds to a small evaluation. Masking each shift with 63 spares the check
// that Go otherwise makes for larger ones.
func packResidues(data []byte, residues []uint64, width uint) {
	at, filled, word := 0, uint(0), uint64(0)
	for _, residue := range residues {
		word |= residue << (filled & 63)
		if filled += width; filled >= 64 {
			binary.LittleEndian.PutUint64(data[at:at+8], word)
			at, filled = at+8, filled-64
			word = residue >> ((width - filled) & 63)
		}
	}
}

// unpackResidues reads what packResidues writes.
func unpackResidues(data []byte, residues []uint64, width uint) {
	at, left, word, mask := 0, uint(0), uint64(0), uint64(1)<<width-1
	for i := range residues {
		if left >= width {
			residues[i], word, left = word&mask, word>>(width&63), left-width
			continue
		}
		next := binary.LittleEndian.Uint64(data[at : at+8])
		residues[i], word = (word|next<<(left&63))&mask, next>>((width-left)&63)
		at, left = at+8, left+64-width
	}
}

// measurePoly returns the bytes that appendPoly packs.
func (b *basis) measurePoly(primes []int) (size int) {
	for _, prime := range primes {
		size += b.n * bits.Len64(b.moduli[prime].Q) / 8
	}
	return size
}

// measureCiphertext returns the bytes that AppendCiphertext packs.
func (b *basis) measureCiphertext(s shape) int {
	return (s.degree + 1) * b.measurePoly(b.listPrimes(s.level, false))
}

// AppendCiphertext packs a ciphertext. Only its residues are sent, since the receiver knows its type.
func (b *basis) AppendCiphertext(data []byte, c *Ciphertext) []byte {
	primes := b.listPrimes(c.level, false)
	data = slices.Grow(data, b.measureCiphertext(c.shape))
	for _, part := range c.parts[:c.degree+1] {
		data = b.appendPoly(data, part, primes)
	}
	return data
}

func (e evaluator) unpack(data []byte, s shape) (*Ciphertext, error) {
	primes := e.listPrimes(s.level, false)
	if err := checkSize("a ciphertext", data, e.measureCiphertext(s)); err != nil {
		return nil, err
	}
	c := e.newCiphertext(s)
	for _, part := range c.parts[:c.degree+1] {
		data = e.readPoly(data, part, primes)
	}
	return c, nil
}

// appendPolys packs the polynomials of a secret or a public key, which have all the primes.
func (b *basis) appendPolys(data []byte, polys ...ringqp.Poly) []byte {
	primes := b.listPrimes(b.q-1, true)
	data = slices.Grow(data, len(polys)*b.measurePoly(primes))
	for _, p := range polys {
		data = b.appendPoly(data, b.flatten(p), primes)
	}
	return data
}

func (b *basis) unpackPolys(what string, data []byte, polys ...ringqp.Poly) error {
	primes := b.listPrimes(b.q-1, true)
	if err := checkSize(what, data, len(polys)*b.measurePoly(primes)); err != nil {
		return err
	}
	for _, p := range polys {
		data = b.readPoly(data, b.flatten(p), primes)
	}
	return nil
}

// appendKey packs a seed that stands for one half of a key, and the other half. It leaves out the unused rows.
func (b *basis) appendKey(data []byte, made *rlwe.EvaluationKey, k Key) ([]byte, error) {
	if err := b.checkUnusedRows(k); err != nil {
		return nil, err
	}
	data = append(slices.Grow(data, b.measureKey(k)), made.Seed[:]...)
	for _, row := range slices.Concat(made.Value...)[k.UnusedRows:] {
		data = b.appendPoly(data, b.flatten(row[0]), b.listPrimes(k.Level, true))
	}
	return data, nil
}

func (b *basis) checkUnusedRows(k Key) error {
	if rows := b.countRows(k); k.UnusedRows >= rows {
		return FormatErrorf("a key of %d rows cannot have %d unused", rows, k.UnusedRows)
	}
	return nil
}

func (b *basis) checkKey(data []byte, k Key) error {
	if err := b.checkUnusedRows(k); err != nil {
		return err
	}
	return checkSize("an evaluation key", data, b.measureKey(k))
}

// measureKey returns the bytes that appendKey packs.
func (b *basis) measureKey(k Key) int {
	return seedSize + (b.countRows(k)-k.UnusedRows)*b.measurePoly(b.listPrimes(k.Level, true))
}
