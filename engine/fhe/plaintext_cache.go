package fhe

import (
	"math"
	"math/big"
	"slices"

	"github.com/tuneinsight/lattigo/v6/ring"
)

// Row is one period of a vector of slots. A word is the bits of a float64 in CKKS, and a residue modulo T otherwise.
type Row []uint64

var firstRow = []int{0}

// plaintextTable holds the rows of one Table.
type plaintextTable struct {
	Table
	rows   []Row  // nil once all are cached
	cached []poly // the first rows
	isSet  bool
}

// plaintextCache encodes the rows of an executable's tables, and keeps the encodings that it is told to.
type plaintextCache struct {
	codec  codec
	basis  *basis
	pool   *threadPool
	tables []plaintextTable
	recent []poly // what get last returned
}

func newPlaintextCache(c codec, b *basis, t *threadPool, tables []Table) *plaintextCache {
	p := &plaintextCache{codec: c, basis: b, pool: t, tables: make([]plaintextTable, len(tables))}
	for number, table := range tables {
		p.tables[number].Table = table
	}
	return p
}

// findMissing returns the number of a fixed table that is not set, or -1.
func (p *plaintextCache) findMissing() int {
	return slices.IndexFunc(p.tables, func(table plaintextTable) bool { return !table.Late && !table.isSet })
}

// set replaces the rows of a table, and encodes those that are cached.
func (p *plaintextCache) set(table *plaintextTable, rows []Row) {
	*table = plaintextTable{Table: table.Table}
	if _, isReal := p.codec.(realCodec); isReal && len(rows) > 0 && len(rows[0]) == 1 {
		for _, row := range rows {
			table.cached = append(table.cached, p.encodeScalar(math.Float64frombits(row[0]), table.Table))
		}
	} else {
		table.cached = make([]poly, min(len(rows), max(table.CachedRows, 0)))
		p.pool.forEach(len(table.cached), len(table.cached)*transformPasses*p.basis.n, func(_ *threadScratch, row int) {
			table.cached[row] = p.encode(rows[row], table.Table)
		})
	}
	if table.isSet = true; len(table.cached) < len(rows) {
		table.rows = rows
	}
}

// get returns the plaintexts of some rows, in a slice that lasts until the next call.
func (p *plaintextCache) get(table *plaintextTable, rows []int) []poly {
	p.forgetRecent()
	var uncached []int
	for i, row := range rows {
		if row < len(table.cached) {
			p.recent = append(p.recent, table.cached[row])
		} else {
			p.recent, uncached = append(p.recent, nil), append(uncached, i)
		}
	}
	if len(uncached) > 0 {
		p.pool.forEach(len(uncached), len(uncached)*transformPasses*p.basis.n, func(_ *threadScratch, piece int) {
			i := uncached[piece]
			p.recent[i] = p.encode(table.rows[rows[i]], table.Table)
		})
	}
	return p.recent
}

// forgetRecent lets go of plaintexts that were encoded for one use.
func (p *plaintextCache) forgetRecent() {
	clear(p.recent)
	p.recent = p.recent[:0]
}

func (p *plaintextCache) encode(row Row, how Table) poly {
	if how.Factor {
		return p.codec.encodeFactor(p.basis, row, how.Type)
	}
	return p.codec.encodeTerm(row, how.Type).Value.Coeffs
}

// encodeScalar encodes one CKKS value for all slots.
//
// That is a constant polynomial, so one word stands for each residue.
func (p *plaintextCache) encodeScalar(value float64, how Table) poly {
	whole, _ := big.NewFloat(math.Round(value * how.Type.Scale)).Int(nil)
	encoded := make(poly, len(p.basis.rings))
	for prime, residue := range p.basis.computeResidues(whole) {
		if r := p.basis.rings[prime]; !how.Factor {
			residue = ring.IMForm(residue, r.Modulus, r.MRedConstant)
		}
		encoded[prime] = []uint64{residue}
	}
	return encoded
}

func isScalar(encoded poly) bool { return len(encoded[0]) == 1 }
