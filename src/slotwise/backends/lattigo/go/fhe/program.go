// Package fhe runs a program that slotwise compiled, on Lattigo.
//
// The compiler has fixed every level and scale, so nothing here tracks them: a ciphertext's scale is given when it is
// encrypted and again when it is decrypted, and in between Lattigo sees a scale of 1.
package fhe

import (
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Ciphertext is an encrypted vector of slots.
type Ciphertext = rlwe.Ciphertext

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

// Rotation is a shift that needs a key, and the highest level at which it is used.
type Rotation struct{ Shift, Level int }

// Encoding says how the rows of one table become plaintexts.
type Encoding struct {
	Level  int
	Scale  float64
	Factor bool // for products, and not for sums
	Late   bool // it depends on a public argument, so it comes with each run and is not in the weights file
}

// Program is a compiled circuit with its parameters. Lattigo checks no security level: the compiler has.
type Program struct {
	Scheme    Scheme
	LogN      int
	Q, P      []uint64
	T         uint64
	PublicKey bool

	Rotations            []Rotation
	RelinearizationLevel int // -1 if nothing is relinearised
	Tables               []Encoding
	InputScales          []float64
	OutputScales         []float64

	Evaluate func(e *Evaluator, inputs []*Ciphertext) []*Ciphertext
}

// must stops the worker on an error that only a fault in the compiler can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
