package fhe

import (
	"math"
	"math/big"
	"slices"

	"github.com/tuneinsight/lattigo/v6/schemes/ckks"

	"slotwise/engine/kernels"
)

// bootstrappingCiphertexts is about how many a bootstrap holds at once, at its top level.
const bootstrappingCiphertexts = 10

// bootstrappingPlan is what a client and a server both derive from Bootstrapping. All clients share its constants.
type bootstrappingPlan struct {
	*Bootstrapping
	*basis // the program's Q and then the upper primes, with a P of its own
	// The ephemeral secret is secure only with a modulus of two primes: Q[0], and the one special prime of this basis.
	ephemeralBasis          *basis
	toCoefficients, toSlots []*matrix
	keys                    []bootstrappingKey
	automorphisms           map[uint64]int // the number of the key for each Galois element
}

func newBootstrappingPlan(p *Parameters, path *kernels.Path) *bootstrappingPlan {
	how := p.Bootstrapping
	params := succeed(ckks.NewParametersFromLiteral(ckks.ParametersLiteral{
		LogN: p.logN(), Q: slices.Concat(p.Primes, how.Upper), P: how.SpecialPrimes, Xs: p.secretDistribution(),
	}))
	plan := &bootstrappingPlan{Bootstrapping: how, basis: newBasis(params.GetRLWEParameters(), path)}
	plan.ephemeralBasis = plan.keepSpecial(1)
	for number, f := range factorDFT(how.Period, how.Lower, false) {
		plan.toCoefficients = append(plan.toCoefficients, planMatrix(f, how.Lower-number))
	}
	for number, f := range factorDFT(how.Period, how.countUpperMatrices(), true) {
		plan.toSlots = append(plan.toSlots, planMatrix(f, plan.q-1-number))
	}
	plan.listKeys(params)
	return plan
}

func (how *Bootstrapping) countUpperMatrices() int { return len(how.Upper) - how.countSineLevels() }

// sineLevel is the level at which the sine starts.
func (plan *bootstrappingPlan) sineLevel() int { return plan.q - 1 - len(plan.toSlots) }

// sineScale is the scale of the sine's argument.
func (plan *bootstrappingPlan) sineScale() float64 { return math.Ldexp(1, roundLog2(plan.Upper[0])) }

// lift is what a raised ciphertext is multiplied by. That is free, and keeps it above the noise of the upper matrices.
func (plan *bootstrappingPlan) lift() uint64 {
	return 1 << max(roundLog2(plan.Upper[0])-roundLog2(plan.moduli[0].Q), 0)
}

// listFolds returns the shifts that add up the copies of a short period.
func (plan *bootstrappingPlan) listFolds() (shifts []int) {
	for shift := plan.Period; shift < plan.n/2; shift *= 2 {
		shifts = append(shifts, shift)
	}
	return shifts
}

// encodeMatrices encodes the constants. The upper matrices leave half of each coefficient, over Multiples times Q[0].
func (plan *bootstrappingPlan) encodeMatrices(e evaluator, c realCodec) {
	encode := func(matrices []*matrix, times float64) {
		for _, m := range matrices {
			m.encode(e.in(plan.basis), c, math.Pow(times, 1/float64(len(matrices))))
		}
	}
	encode(plan.toCoefficients, plan.Gain)
	encode(plan.toSlots, plan.sineScale()/float64(plan.lift())/e.primeAt(0)/float64(2*plan.Multiples*plan.Period))
}

// bootstrapper bootstraps under the keys of one client. Its evaluator has the plan's basis.
type bootstrapper struct {
	evaluator
	plan *bootstrappingPlan
	keys []*key
}

func (b bootstrapper) findRotation(shift int) *key {
	return b.keys[b.plan.automorphisms[b.params.GaloisElement(shift)]]
}

// Bootstrap returns a at a higher level, with its scale multiplied by a ratio.
//
// The values are multiplied by an integer on the way, which lifts small ones above the noise and bends large ones more.
func (b bootstrapper) Bootstrap(a *Ciphertext, multiplier int64, level int, ratio float64) *Ciphertext {
	c := new(Ciphertext)
	b.MulInteger(c, a.atLevel(b.plan.Lower), b.computeFactors(big.NewInt(multiplier)))
	for _, m := range b.plan.toCoefficients {
		c = b.apply(m, c)
	}
	c = b.raise(c)
	for _, shift := range b.plan.listFolds() {
		c = b.addImage(c, b.findRotation(shift))
	}
	for _, m := range b.plan.toSlots {
		c = b.apply(m, c)
	}
	c = b.addConjugate(c)
	c = b.takeSine(scaled{c, b.plan.sineScale()}, ratio/float64(multiplier)*b.primeAt(0)/(2*math.Pi*b.plan.Gain))
	b.DropLevel(c, c, level)
	return c
}

// raise returns a ciphertext of level 0 at the top level, times the lift and over the copies of the period. It uses it up.
//
// Its coefficients gain multiples of Q[0]. Under the sparse ephemeral secret, those are few.
func (b bootstrapper) raise(a *Ciphertext) *Ciphertext {
	low, top := b.in(b.plan.ephemeralBasis), b.q-1
	sparse := low.switchKey(a.parts[:1], low.decompose(a.parts[1], 0, splitting{}), b.keys[toEphemeralKey])
	low.finishSwitch(sparse, false)
	// Each part is small, so it is a single digit at any level.
	lowest, first := b.findExtension(b.listPrimes(0, false)), b.newCiphertext(shape{0, top, false})
	ys := [2][][]uint64{b.prepareExtension(lowest, sparse.parts[0]), b.prepareExtension(lowest, sparse.parts[1])}
	b.forEach(top+1, transformPasses, func(e evaluator, prime int) { e.extend(first.parts[0][prime], lowest, ys[0], prime, false) })
	second := &decomposition{sparse.parts[1], top, []digit{{extension: lowest, words: ys[1]}}, ys[:]}
	raised := b.switchKey(first.parts[:1], second, b.keys[fromEphemeralKey])
	b.free(a, sparse, first)
	// The lift comes before the division by P, so that it does not multiply the rounding.
	b.MulInteger(raised, raised, b.computeFactors(new(big.Int).SetUint64(b.plan.lift())))
	b.finishSwitch(raised, false)
	if copies := big.NewInt(int64(b.n / 2 / b.plan.Period)); len(b.plan.listFolds()) > 0 {
		b.MulInteger(raised, raised, b.computeFactors(copies.ModInverse(copies, b.params.RingQ().Modulus())))
	}
	return raised
}

// addImage returns a plus its automorphism by a key. It uses a up.
func (b bootstrapper) addImage(a *Ciphertext, k *key) *Ciphertext {
	defer b.free(a)
	return b.RotateSum([]rotations{{a, []*key{k, nil}}}, splitting{}, false)
}

// addConjugate returns twice the real part of each slot. It uses a up.
func (b bootstrapper) addConjugate(a *Ciphertext) *Ciphertext {
	return b.addImage(a, b.keys[b.plan.automorphisms[b.params.GaloisElementOrderTwoOrthogonalSubgroup()]])
}

// BootstrapTwice bootstraps a, and then the error of that, with a multiplier Narrowing times as large.
//
// That error does not repeat, so the period must be all the slots.
func (b bootstrapper) BootstrapTwice(a *Ciphertext, multiplier int64, level int, ratio float64) *Ciphertext {
	above, back, difference := a.level+1, new(Ciphertext), new(Ciphertext)
	// The second pass sees only real parts, so it would leave the imaginary noise of the first, which squares make real.
	first := b.addConjugate(b.Bootstrap(a, multiplier, max(level, above), ratio/2))
	defer b.free(first, back, difference)
	multiplier *= b.plan.Narrowing
	// The scales have no whole ratio, so it takes a product and a rescale to match them.
	b.MulInteger(back, first.atLevel(above), b.computeFactors(roundToInteger(float64(multiplier)*b.primeAt(above)/ratio)))
	b.Rescale(back, back)
	b.MulInteger(difference, a, b.computeFactors(big.NewInt(multiplier)))
	b.Sub(difference, difference, back)
	out := b.Bootstrap(difference, 1, level, ratio/float64(multiplier))
	b.Add(out, out, first)
	return out
}
