package kernels

import (
	"github.com/tuneinsight/lattigo/v6/ring"
)

// Hooked returns a copy of the modulus's ring, in which Lattigo's own routines take their transforms from the kernels.
//
// Lattigo cannot tell the type of such a ring, so its CKKS encoder and its automorphisms of coefficients panic on it.
func (m *Modulus) Hooked() (*ring.SubRing, error) {
	r := m.lattigo
	if m.isScalar() {
		return r, nil
	}
	newHook := func(*ring.SubRing, int) ring.NumberTheoreticTransformer { return hook{m} }
	hooked, err := ring.NewSubRingWithCustomNTT(r.N, r.Modulus, newHook, int(r.NthRoot))
	if err == nil {
		hooked.NTTTable, hooked.Factors = r.NTTTable, r.Factors
	}
	return hooked, err
}

// hook is Lattigo's interface to a transform. Lattigo passes words that are not reduced.
type hook struct{ *Modulus }

func (h hook) reduce(x, out []uint64) []uint64 {
	h.Lift(out[:h.lattigo.N], x, WholeWord(1<<63), 0)
	return out
}

func (h hook) Forward(x, out []uint64)      { h.Transform(out, h.reduce(x, out)) }
func (h hook) ForwardLazy(x, out []uint64)  { h.Forward(x, out) }
func (h hook) Backward(x, out []uint64)     { h.InverseTransform(out, h.reduce(x, out), 1) }
func (h hook) BackwardLazy(x, out []uint64) { h.Backward(x, out) }
