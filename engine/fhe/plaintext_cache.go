package fhe

import "math"

// Row is one period of a vector of slots. A word is the bits of a float64 in CKKS, and a residue modulo T otherwise.
type Row []uint64

// rowsAtOnce is how many rows that are not cached a dot encodes before it multiplies by them.
const rowsAtOnce = 8

var firstRow = []int{0}

// plaintextTable holds the rows of one Table, and keeps the encodings that it is told to.
type plaintextTable struct {
	Table
	codec  codec
	rows   []Row  // nil once all are cached
	cached []poly // the first rows
	isSet  bool
}

// setTable replaces the rows of a table, and encodes those that are cached.
func (e evaluator) setTable(table *plaintextTable, rows []Row) {
	*table = plaintextTable{Table: table.Table, codec: table.codec}
	if _, isReal := table.codec.(realCodec); isReal && len(rows) > 0 && len(rows[0]) == 1 {
		for _, row := range rows {
			table.cached = append(table.cached, e.encodeScalar(math.Float64frombits(row[0])*table.Type.Scale, table.Factor))
		}
	} else {
		count := min(len(rows), max(table.CachedRows, 0))
		table.cached = e.encodeRows(count, e.listPrimesOf(table), table.Factor, func(row int) coefficients {
			return table.encode(rows[row])
		})
	}
	if table.isSet = true; len(table.cached) < len(rows) {
		table.rows = rows
	}
}

func (b *basis) listPrimesOf(table *plaintextTable) []int {
	return b.listPrimes(table.Type.Level, table.Type.Extended)
}

func (table *plaintextTable) encode(row Row) coefficients {
	return table.codec.encode(row, table.Type.Scale, table.Factor)
}

// AddPlain writes a plus or minus the one row of a table.
func (e evaluator) AddPlain(out, a *Ciphertext, table *plaintextTable, subtract bool) {
	if len(table.cached) > 0 {
		e.addOrSub(out, *a, table.cached[:1], subtract)
		return
	}
	primes := e.listPrimes(a.level, a.extended)
	term := e.grow(nil, primes)
	defer e.giveBack(term)
	e.transformAll(term, table.encode(table.rows[0]), primes, false)
	e.addOrSub(out, *a, []poly{term}, subtract)
}

// Dot returns the sum of inputs[k] times row rows[k] of a table.
func (e evaluator) Dot(table *plaintextTable, rows []int, inputs []*Ciphertext) *Ciphertext {
	sum := new(Ciphertext)
	e.addDot(sum, table, rows, inputs)
	return sum
}

// addDot adds what Dot returns to a sum. A new sum counts as zero.
func (e evaluator) addDot(sum *Ciphertext, table *plaintextTable, rows []int, inputs []*Ciphertext) {
	var ready, waiting []*Ciphertext
	var weights []poly
	var uncached []Row
	for k, row := range rows {
		if row < len(table.cached) {
			ready, weights = append(ready, inputs[k]), append(weights, table.cached[row])
		} else {
			waiting, uncached = append(waiting, inputs[k]), append(uncached, table.rows[row])
		}
	}
	if len(ready) > 0 {
		e.AddProducts(products{sum, ready, weights})
	}
	for start := 0; start < len(waiting); start += rowsAtOnce {
		end := min(start+rowsAtOnce, len(waiting))
		e.addUncachedProducts(sum, waiting[start:end], table, uncached[start:end])
	}
}

// addUncachedProducts transforms the rows for one prime at a time, so their residues never leave the cache.
func (e evaluator) addUncachedProducts(sum *Ciphertext, inputs []*Ciphertext, table *plaintextTable, rows []Row) {
	encoded, weights, isNew := make([]coefficients, len(rows)), make([]poly, len(rows)), sum.parts[0] == nil
	e.forEach(len(rows), 4*transformPasses, func(e evaluator, k int) {
		encoded[k], weights[k] = table.encode(rows[k]).prepare(e.basis), make(poly, len(e.moduli))
	})
	primes := e.reshape(sum, inputs[0].shape)
	e.forEach(len(primes), 2*len(rows)*transformPasses, func(e evaluator, piece int) {
		prime, borrowed := primes[piece], e.borrowMany(len(rows))
		e.forEach(len(rows), transformPasses, func(e evaluator, k int) {
			weights[k][prime] = borrowed[k][:encoded[k].kept]
			encoded[k].transform(weights[k][prime], e.moduli[prime], true)
		})
		e.forEachBlock(primes[piece:piece+1], 4*len(rows), func(s *scratch, b block) {
			products{sum, inputs, weights}.addBlock(s, b, isNew)
		})
		e.giveBack(borrowed)
	})
}
