package main

import (
	. "github.com/mmcloughlin/avo/operand"
)

// value is a vector of residues that are not fully reduced: each is under `bound` times the modulus q.
//
// Bounds are followed while the code is written, so a kernel reduces only where a word could overflow.
type value struct {
	vector
	bound float64
}

// arithmetic is one way to compute modulo q in vector registers. Making one reads the kernel's parameter `q`.
//
// Its methods may overwrite a value that they multiply.
type arithmetic interface {
	// capacity is the largest bound that a value may have, and productBound is that of a product.
	capacity() float64
	productBound() float64
	// enter takes reduced residues, and leave gives them.
	enter(x vector) value
	leave(x value) vector
	add(x, y value) value
	sub(x, y value) value
	// shrink lowers the bound.
	shrink(x value) value
	// newTwiddle prepares a known factor, from functions that load it and its quotient.
	newTwiddle(factor, quotient func() vector) twiddle
	multiply(x value, w twiddle) value
}

// twiddle is a known factor, as the parts that an arithmetic multiplies by. A part is loaded just before its use.
type twiddle []func() Op

// hoist loads the parts of a twiddle now, ahead of a loop.
func (w twiddle) hoist(s *instructionSet) (hoisted twiddle) {
	for _, part := range w {
		kept := s.keep(part().(vector))
		hoisted = append(hoisted, func() Op { return kept })
	}
	return hoisted
}

func asPart(load func() vector) func() Op { return func() Op { return load() } }

func shrinkTo(a arithmetic, x value, bound float64) value {
	for x.bound > bound {
		x = a.shrink(x)
	}
	return x
}
