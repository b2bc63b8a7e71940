package fhe

import (
	"github.com/tuneinsight/lattigo/v6/ring"
)

// plaintexts encodes the rows of the program's tables, and keeps the encodings while there is room.
type plaintexts struct {
	codec     codec
	encodings []Encoding
	rows      [][]Row
	kept      [][]*ring.Poly
	room      int // bytes
}

func newPlaintexts(c codec, encodings []Encoding, room int) *plaintexts {
	count := len(encodings)
	return &plaintexts{c, encodings, make([][]Row, count), make([][]*ring.Poly, count), room}
}

// set replaces one table.
func (p *plaintexts) set(table int, rows []Row) {
	for _, encoded := range p.kept[table] {
		if encoded != nil {
			p.room += encoded.BinarySize()
		}
	}
	p.rows[table], p.kept[table] = rows, make([]*ring.Poly, len(rows))
	for row := 0; row < len(rows) && p.room > 0; row++ {
		encoded := p.get(table, row)
		p.kept[table][row] = &encoded
		p.room -= encoded.BinarySize()
	}
}

func (p *plaintexts) get(table, row int) ring.Poly {
	if encoded := p.kept[table][row]; encoded != nil {
		return *encoded
	}
	encoding, encode := p.encodings[table], p.codec.term
	if encoding.Factor {
		encode = p.codec.factor
	}
	return encode(p.rows[table][row], encoding.Level, encoding.Scale).Value
}
