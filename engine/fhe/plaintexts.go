package fhe

import (
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// plaintexts encodes the rows of the program's tables, and keeps the encodings while there is room.
type plaintexts struct {
	codec     codec
	basis     *basis
	team      *team
	encodings []Encoding
	rows      [][]Row
	kept      [][]poly // the first rows of each table
	room      int      // bytes
}

func newPlaintexts(c codec, b *basis, t *team, encodings []Encoding, room int) *plaintexts {
	count := len(encodings)
	return &plaintexts{c, b, t, encodings, make([][]Row, count), make([][]poly, count), room}
}

// set replaces one table.
func (p *plaintexts) set(table int, rows []Row) {
	how := p.encodings[table]
	if _, isReal := p.codec.(reals); isReal && len(rows[0]) == 1 {
		p.kept[table] = nil
		for _, row := range rows {
			p.kept[table] = append(p.kept[table], p.scalar(math.Float64frombits(row[0]), how))
		}
		return
	}
	size := 8 * p.basis.n * len(p.basis.primes(how.Level, how.Extended))
	p.room += size * len(p.kept[table])
	numbers := make([]int, min(len(rows), p.room/size))
	for i := range numbers {
		numbers[i] = i
	}
	p.rows[table], p.kept[table] = rows, nil
	p.kept[table] = p.get(table, numbers)
	p.room -= size * len(numbers)
}

func (p *plaintexts) get(table int, rows []int) []poly {
	how, encoded, missing := p.encodings[table], make([]poly, len(rows)), []int(nil)
	for i, row := range rows {
		if row < len(p.kept[table]) {
			encoded[i] = p.kept[table][row]
		} else {
			missing = append(missing, i)
		}
	}
	p.team.each(len(missing), len(missing)*transformPasses*p.basis.n, func(_ *hand, piece int) {
		i := missing[piece]
		if row := p.rows[table][rows[i]]; how.Factor {
			encoded[i] = p.codec.factor(p.basis, row, how)
		} else {
			encoded[i] = poly(p.codec.term(row, how).Value.Coeffs)
		}
	})
	return encoded
}

// scalar encodes one CKKS value for all slots. That is a constant polynomial, so one word stands for each residue.
func (p *plaintexts) scalar(value float64, how Encoding) poly {
	whole, _ := big.NewFloat(math.Round(value * how.Scale)).Int(nil)
	encoded := make(poly, len(p.basis.rings))
	for prime, residue := range p.basis.residues(whole) {
		if r := p.basis.rings[prime]; !how.Factor {
			residue = ring.IMForm(residue, r.Modulus, r.MRedConstant)
		}
		encoded[prime] = []uint64{residue}
	}
	return encoded
}

func isScalar(encoded poly) bool { return len(encoded[0]) == 1 }
