package fhe

import (
	"math"
	"math/big"
)

// Bootstrap writes a at a higher level, with its scale multiplied by a ratio.
//
// The values are multiplied by an integer on the way, which lifts small ones above the noise and bends large ones more.
func (e *evaluator) Bootstrap(out, a *Ciphertext, multiplier int64, level int, ratio float64) {
	e.MulInteger(&e.spare, a, big.NewInt(multiplier))
	ct := e.bootstrapper.bootstrap(e.viewAsElement(&e.spare, e.codec.metadata()).CopyNew(), ratio/float64(multiplier))
	raised := Ciphertext{[maxDegree + 1]poly{ct.Value[0].Coeffs, ct.Value[1].Coeffs}, shape{1, ct.Level(), false}}
	e.DropLevel(out, &raised, level)
}

// BootstrapTwice bootstraps a, and then the error of that, with a multiplier `narrowing` times as large.
//
// That error does not repeat, so the period must be all the slots.
func (e *evaluator) BootstrapTwice(out, a *Ciphertext, multiplier int64, level int, ratio float64, narrowing int64) {
	first, back, above := &e.twiceScratch[0], &e.twiceScratch[1], a.level+1
	// The second pass sees only real parts, so it would leave the imaginary noise of the first, which squares make real.
	e.Bootstrap(first, a, multiplier, max(level, above), ratio/2)
	e.bootstrapper.addConjugate(e.viewAsElement(first, e.codec.metadata()))
	multiplier *= narrowing
	// The scales have no whole ratio, so it takes a product and a rescale to match them.
	e.DropLevel(back, first, above)
	matching, _ := big.NewFloat(math.Round(float64(multiplier) * float64(e.rings[above].Modulus) / ratio)).Int(nil)
	e.MulInteger(back, back, matching)
	e.Rescale(back, back)
	e.MulInteger(out, a, big.NewInt(multiplier))
	e.Sub(out, out, back)
	e.Bootstrap(out, out, 1, level, ratio/float64(multiplier))
	e.Add(out, out, first)
}
