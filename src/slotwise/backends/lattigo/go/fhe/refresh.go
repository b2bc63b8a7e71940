package fhe

import (
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Refreshing is what the runtime knows of Bootstrapping. A program that needs none is built without those files, and
// faster for it.
type Refreshing interface {
	makeKeys(c *Client, send func(number int, data []byte))
	start(program *Program) refresher
}

type refresher interface {
	setKey(number int, data []byte)
	// refresh overwrites the ciphertext, and returns one at the top level whose scale is multiplied by the ratio.
	refresh(ct *rlwe.Ciphertext, ratio float64) *rlwe.Ciphertext
}

// BootstrappingKeys makes them one by one, in the form that EvaluationKey has.
func (c *Client) BootstrappingKeys(send func(number int, data []byte)) {
	if c.program.Bootstrapping != nil {
		c.program.Bootstrapping.makeKeys(c, send)
	}
}

// SetBootstrappingKey takes what BootstrappingKeys made, in that order.
func (e *Evaluator) SetBootstrappingKey(number int, data []byte) { e.refresher.setKey(number, data) }

// Bootstrap writes a at a higher level, with its scale multiplied by a ratio.
//
// The values are multiplied by an integer on the way, which lifts small ones above the noise and bends large ones more.
func (e *Evaluator) Bootstrap(out, a *Ciphertext, multiplier int64, level int, ratio float64) {
	e.times(&e.spare, *a, big.NewInt(multiplier))
	ct := e.refresher.refresh(e.element(&e.spare, e.codec.metadata()).CopyNew(), ratio/float64(multiplier))
	e.DropLevel(out, &Ciphertext{[4]poly{ct.Value[0].Coeffs, ct.Value[1].Coeffs}, shape{1, ct.Level(), false}}, level)
}
