// Package fhe runs a program that slotwise compiled, on Lattigo.
//
// The compiler has fixed every level and scale, so nothing here tracks scales: one is given when a ciphertext is
// encrypted and again when it is decrypted. All arithmetic is Lattigo's, called one prime at a time.
package fhe

// Scheme is one of BGV, BFV and CKKS.
type Scheme int

// The schemes.
const (
	BGV Scheme = iota
	BFV
	CKKS
)

// Row is one period of a vector of slots. A word is the bits of a float64 in CKKS, and a residue modulo T otherwise.
type Row []uint64

// Key describes an evaluation key.
type Key struct {
	Shift     int // 0 for relinearisation
	DigitBits int // 0 for whole primes
	Level     int // the highest at which it is used
}

// Encoding says how a row becomes a plaintext.
type Encoding struct {
	Level    int
	Scale    float64
	Factor   bool // for products, and not for sums
	Extended bool // modulo P too
	Late     bool // it depends on a public argument, so it comes with each run and is not in the weights file
}

func (e Encoding) shape() shape { return shape{1, e.Level, false} }

// Output says where a result is left, and in what state.
type Output struct {
	Buffer, Level, Degree int
	Scale                 float64
}

func (o Output) shape() shape { return shape{o.Degree, o.Level, false} }

// Program is a compiled circuit with its parameters. Lattigo checks no security level: the compiler has.
type Program struct {
	Scheme Scheme
	LogN   int
	// Slots is N / 2 or N. With N, CKKS takes the conjugate-invariant ring. BGV and BFV then fill both rows, and a
	// shift of N / 2 or more swaps them.
	Slots int
	Q, P  []uint64
	T     uint64
	// RoundsLowDigit says that a rotation rounds the lowest digit away, and that its key has no part for it.
	RoundsLowDigit bool
	PublicKey      bool
	Bootstrapping  Refreshing // nil if the program needs none

	Keys    []Key
	Tables  []Encoding
	Inputs  []Encoding
	Outputs []Output
	Buffers int // beyond those of the inputs

	// Evaluate finds the inputs in the first buffers, and may overwrite them.
	Evaluate func(e *Evaluator, ct []*Ciphertext)
}

// must stops the worker on an error that only a fault in the compiler can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
