package fhe

import (
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Refreshing is what the runtime knows of Bootstrapping. A program that needs none is built without those files, and
// faster for it.
type Refreshing interface {
	makeKeys(c *Client, send func(number int, data []byte))
	keySizes(program *Program) Row
	start(program *Program) refresher
}

type refresher interface {
	setKey(number int, data []byte)
	// refresh overwrites the ciphertext, and returns one at the top level whose scale is multiplied by the ratio.
	refresh(ct *rlwe.Ciphertext, ratio float64) *rlwe.Ciphertext
	// addConjugate leaves twice the real part of each slot.
	addConjugate(ct *rlwe.Ciphertext)
}

// Bootstrap writes a at a higher level, with its scale multiplied by a ratio.
//
// The values are multiplied by an integer on the way, which lifts small ones above the noise and bends large ones more.
func (e *Evaluator) Bootstrap(out, a *Ciphertext, multiplier int64, level int, ratio float64) {
	e.times(&e.spare, *a, big.NewInt(multiplier))
	ct := e.refresher.refresh(e.element(&e.spare, e.codec.metadata()).CopyNew(), ratio/float64(multiplier))
	e.DropLevel(out, &Ciphertext{[4]poly{ct.Value[0].Coeffs, ct.Value[1].Coeffs}, shape{1, ct.Level(), false}}, level)
}

// BootstrapTwice is Bootstrap, and then the same for the error that it made, with a multiplier so many times as large.
// That error does not repeat, so the period must be all the slots.
func (e *Evaluator) BootstrapTwice(out, a *Ciphertext, multiplier int64, level int, ratio float64, narrowing int64) {
	first, back, above := &e.passes[0], &e.passes[1], a.level+1
	// The second pass sees only real parts, so it would leave the imaginary noise of the first, which squares make real.
	e.Bootstrap(first, a, multiplier, max(level, above), ratio/2)
	e.refresher.addConjugate(e.element(first, e.codec.metadata()))
	multiplier *= narrowing
	// The scales have no whole ratio, so it takes a product and a rescale to match them.
	e.DropLevel(back, first, above)
	e.Upscale(back, back, math.Round(float64(multiplier)*float64(e.rings[above].Modulus)/ratio))
	e.Rescale(back, back)
	e.MulInteger(out, a, multiplier)
	e.Sub(out, out, back)
	e.Bootstrap(out, out, 1, level, ratio/float64(multiplier))
	e.Add(out, out, first)
}
