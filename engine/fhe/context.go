package fhe

import (
	"math/bits"
	"slices"

	"slotwise/engine/kernels"
)

const (
	maxDegree     = 3 // of a ciphertext
	maxPrimeBits  = 61
	maxRingDegree = 1 << 17
)

// context is what a client and a server both derive from a Spec.
type context struct {
	*basis
	spec          *Spec
	codec         codec
	bootstrapping *bootstrappingPlan // nil if the spec has none
}

// newContext checks a spec, and builds Lattigo's parameters from it.
func newContext(spec *Spec) (_ *context, err error) {
	defer blameParameters(&err)
	p := &spec.Parameters
	if err := p.check(); err != nil {
		return nil, err
	}
	path, err := kernels.ChoosePath()
	if err != nil {
		return nil, err
	}
	c := &context{spec: spec, codec: newCodec(p, path)}
	c.basis = newBasis(c.codec.parameters(), path)
	for number, k := range spec.Keys {
		isOdd := k.Shift == 0 || k.GaloisElement%2 == 1
		if k.Level < 0 || k.Level >= c.q || k.DigitBits < 0 || k.DigitBits >= 64 || k.UnusedRows < 0 || !isOdd {
			return nil, FormatErrorf("key %d does not fit the parameters", number)
		}
	}
	for _, types := range [][]Type{spec.Inputs, spec.Outputs} {
		for _, t := range types {
			if err := c.checkPackable(t); err != nil {
				return nil, err
			}
		}
	}
	if p.Bootstrapping != nil {
		c.bootstrapping = newBootstrappingPlan(p, path)
	}
	return c, nil
}

// check refuses what Lattigo would take but the engine cannot run.
func (p *Parameters) check() error {
	switch n := p.RingDegree; {
	case p.Scheme != BGV && p.Scheme != BFV && p.Scheme != CKKS:
		return FormatErrorf("there is no scheme %q", p.Scheme)
	case !isPowerOfTwo(n) || n < blockWords || n > maxRingDegree:
		return FormatErrorf("the ring degree %d is not a power of two from %d to %d", n, blockWords, maxRingDegree)
	case p.Slots != n && p.Slots != n/2:
		return FormatErrorf("a ring of degree %d cannot have %d slots", n, p.Slots)
	case slices.ContainsFunc(p.listAllPrimes(), func(prime uint64) bool { return bits.Len64(prime) > maxPrimeBits }):
		return FormatErrorf("a prime has more than %d bits", maxPrimeBits)
	case p.Bootstrapping != nil && (p.Scheme != CKKS || p.Slots == n):
		return FormatErrorf("bootstrapping needs CKKS with %d slots", n/2)
	case p.Bootstrapping != nil && !p.Bootstrapping.fits(p):
		return FormatErrorf("bootstrapping does not fit the parameters")
	}
	return nil
}

func (p *Parameters) listAllPrimes() []uint64 {
	primes := slices.Concat(p.Primes, p.SpecialPrimes, []uint64{p.PlainModulus})
	if how := p.Bootstrapping; how != nil {
		primes = slices.Concat(primes, how.Upper, how.SpecialPrimes)
	}
	return primes
}

func (how *Bootstrapping) fits(p *Parameters) bool {
	stages := bits.Len(uint(how.Period)) - 1
	return isPowerOfTwo(how.Period) && how.Period <= p.Slots && isPowerOfTwo(how.SineDegree+1) && how.SineDegree >= 3 &&
		how.Lower > 0 && how.Lower < len(p.Primes) && how.Lower < stages && how.countUpperMatrices() > 0 &&
		how.countUpperMatrices() < stages && how.DoubleAngles >= 0 && how.Multiples > 0 && how.Gain > 0 &&
		len(how.SpecialPrimes) > 0 && how.EphemeralWeight > 0 && (!how.Twice || how.Narrowing > 0)
}

func (p *Parameters) logN() int { return bits.Len(uint(p.RingDegree)) - 1 }

func isPowerOfTwo(number int) bool { return number > 0 && number&(number-1) == 0 }

// checkType refuses a type that the parameters cannot hold, or whose degree is outside a range.
func (c *context) checkType(t Type, lowestDegree, highestDegree int) error {
	if t.Level < 0 || t.Level >= c.q || t.Degree < lowestDegree || t.Degree > highestDegree {
		return FormatErrorf("a type of level %d and degree %d does not fit the parameters", t.Level, t.Degree)
	}
	return nil
}

// checkPackable refuses a type of ciphertext that cannot be sent.
func (c *context) checkPackable(t Type) error {
	if t.Extended {
		return FormatErrorf("an extended ciphertext cannot be sent")
	}
	return c.checkType(t, 1, maxDegree)
}

// checkRows refuses all but so many rows, each of a length that divides the slots.
func (c *context) checkRows(rows []Row, count int) error {
	if len(rows) != count {
		return FormatErrorf("a table has %d rows, not %d", len(rows), count)
	}
	for _, row := range rows {
		if slots := c.spec.Parameters.Slots; !isPowerOfTwo(len(row)) || len(row) > slots {
			return FormatErrorf("a row of %d values does not divide %d slots", len(row), slots)
		}
	}
	return nil
}

// countKeys returns the number of evaluation keys, with those of bootstrapping.
func (c *context) countKeys() int {
	if c.bootstrapping == nil {
		return len(c.spec.Keys)
	}
	return len(c.spec.Keys) + len(c.bootstrapping.keys)
}
