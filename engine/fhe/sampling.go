package fhe

import "github.com/tuneinsight/lattigo/v6/ring"

// secretDistribution returns the distribution of secret keys, and of the masks of public-key encryption.
//
// It is dense: exactly 2N/3 coefficients are 1 or -1, at uniform places and with independent signs. Lattigo's default,
// Ternary{P: 2/3}, has the same density, but uses a coefficient's sign bit again as the first bit of the next one:
// after -1 comes 0 with chance 0.05, and after 1 with 0.62. Security estimates assume no such pattern.
func (p *Parameters) secretDistribution() ring.Ternary { return ring.Ternary{H: 2 * p.RingDegree / 3} }
