package fhe

import (
	"math"
	"math/bits"
	"slices"
)

// sine computes sin(2 pi K x) for x in [-1, 1], where K is the most multiples of Q[0].
//
// It takes a cosine of an angle that is halved a few times, and then doubles the angle. That cosine is even, so its
// Chebyshev series in x is one of half the degree in T2(x), which saves products.
type sine struct {
	bootstrapper
	powers map[int]scaled // Chebyshev's polynomials of T2(x), by degree
}

// scaled is a ciphertext and its scale.
type scaled struct {
	*Ciphertext
	scale float64
}

// babyDegree is the highest degree that is a plain sum of powers.
const babyDegree = 3

// countSineLevels returns the primes that the sine takes.
func (how *Bootstrapping) countSineLevels() int {
	return bits.Len(uint(how.SineDegree)) + how.DoubleAngles
}

// fitCosine returns the even terms of the polynomial that meets the cosine at Chebyshev's nodes.
func (how *Bootstrapping) fitCosine() []float64 {
	nodes := how.SineDegree + 1
	series := make([]float64, nodes/2)
	for node := range nodes {
		angle := math.Pi * (float64(node) + 0.5) / float64(nodes)
		value := math.Cos(math.Ldexp(2*math.Pi*float64(how.Multiples)*math.Cos(angle), -how.DoubleAngles))
		for k := range series {
			series[k] += value * math.Cos(float64(2*k)*angle) * float64(min(k, 1)+1) / float64(nodes)
		}
	}
	return series
}

// takeSine returns the sine of x, at a scale. It uses x up.
func (b bootstrapper) takeSine(x scaled, scale float64) *Ciphertext {
	how, s := b.plan, sine{b, map[int]scaled{}}
	level := x.level - how.countSineLevels() + how.DoubleAngles
	for doubled := level - how.DoubleAngles; doubled < level; doubled++ {
		scale = math.Sqrt(scale * b.primeAt(doubled+1))
	}
	// A quarter of a turn makes the cosine a sine.
	b.addConstant(x.Ciphertext, -0.25/float64(how.Multiples)*x.scale)
	s.powers[1] = s.doubleAngle(x)
	b.free(x.Ciphertext)
	cosine := scaled{s.evaluate(how.fitCosine(), level, scale), scale}
	for _, power := range s.powers {
		b.free(power.Ciphertext)
	}
	for range how.DoubleAngles {
		half := cosine
		cosine = s.doubleAngle(half)
		b.free(half.Ciphertext)
	}
	return cosine.Ciphertext
}

func (e evaluator) primeAt(level int) float64 { return float64(e.moduli[level].Q) }

func (e evaluator) addConstant(c *Ciphertext, value float64) {
	e.addOrSub(c, *c, []poly{e.encodeScalar(value, false)}, false)
}

func (s sine) doubleAngle(x scaled) scaled {
	square := new(Ciphertext)
	s.Mul(square, x.Ciphertext, x.Ciphertext, 2)
	s.addConstant(square, -x.scale*x.scale)
	return scaled{s.finishSum(square), x.scale * x.scale / s.primeAt(x.level)}
}

// findPower returns Chebyshev's polynomial of a degree that is a power of two, or 3.
func (s sine) findPower(degree int) scaled {
	if _, isKnown := s.powers[degree]; !isKnown && degree%2 == 0 {
		s.powers[degree] = s.doubleAngle(s.findPower(degree / 2))
	} else if !isKnown {
		first, second, sum := s.findPower(1), s.findPower(2), new(Ciphertext)
		s.Mul(sum, first.atLevel(second.level), second.Ciphertext, 2)
		s.AddProducts(products{sum, []*Ciphertext{first.Ciphertext}, []poly{s.encodeScalar(-second.scale, true)}})
		s.powers[degree] = scaled{s.finishSum(sum), first.scale * second.scale / s.primeAt(second.level)}
	}
	return s.powers[degree]
}

// evaluate returns a Chebyshev series of 2^k terms, at a level and a scale.
//
// It splits off the upper half as a multiple of a power, again and again. All the products then share one
// relinearization and one rescale.
func (s sine) evaluate(series []float64, level int, scale float64) *Ciphertext {
	sum, above := new(Ciphertext), scale*s.primeAt(level+1)
	for series = slices.Clone(series); len(series) > babyDegree+1 || s.findPower(len(series)-1).level <= level; {
		half := len(series) / 2
		quotient := series[half:]
		// T(half + k) = 2 T(half) T(k) - T(half - k)
		for k := 1; k < half; k++ {
			series[half-k] -= quotient[k]
			quotient[k] *= 2
		}
		power := s.findPower(half)
		product := s.evaluate(quotient, level+1, above/power.scale)
		if s.Mul(product, product, power.atLevel(level+1), 1); sum.parts[0] != nil {
			s.Add(product, product, sum)
			s.free(sum)
		}
		sum, series = product, series[:half]
	}
	var powers []*Ciphertext
	var weights []poly
	for degree := 1; degree < len(series); degree++ {
		power := s.findPower(degree)
		powers, weights = append(powers, power.atLevel(level+1)), append(weights, s.encodeScalar(series[degree]*above/power.scale, true))
	}
	s.AddProducts(products{sum, powers, weights})
	s.addConstant(sum, series[0]*above)
	return s.finishSum(sum)
}

// finishSum returns a sum of products, relinearized and rescaled in one division. It uses the sum up.
func (s sine) finishSum(sum *Ciphertext) *Ciphertext {
	if sum.degree > 1 {
		defer s.free(sum)
		sum = s.Relinearize(sum, s.keys[relinearizationKey], splitting{}, true)
	}
	s.Rescale(sum, sum)
	return sum
}
