package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
	"github.com/mmcloughlin/avo/x86"
)

type vector = reg.VecVirtual

// instructionSet hides what differs between AVX2 and AVX-512.
type instructionSet struct {
	name      string
	lanes     int // the words in a vector
	registers int
}

// together is how many independent butterflies or sums a loop has, for interleave to work with.
const together = 4

var (
	avx2   = &instructionSet{"avx2", 4, 16}
	avx512 = &instructionSet{"avx512", 8, 32}
)

func (s *instructionSet) bytes() int { return s.lanes * wordBytes }

func choose[T any](s *instructionSet, forAVX2, forAVX512 T) T {
	if s == avx2 {
		return forAVX2
	}
	return forAVX512
}

func (s *instructionSet) newVector() vector { return choose(s, YMM, ZMM)() }

// compute emits an instruction with a new destination, and returns that.
func (s *instructionSet) compute(instruction any, sources ...Op) vector {
	out := s.newVector()
	emit(instruction, append(sources, out)...)
	return out
}

func (s *instructionSet) load(from Op) vector {
	return s.compute(choose[any](s, VMOVDQU, VMOVDQU64), from)
}

func (s *instructionSet) store(x vector, to Mem) { emit(choose[any](s, VMOVDQU, VMOVDQU64), x, to) }

// loadRepeated fills a vector with copies of so many words.
func (s *instructionSet) loadRepeated(from Mem, words int) vector {
	switch words {
	case s.lanes:
		return s.load(from)
	case 1:
		return s.compute(VPBROADCASTQ, from)
	case 2:
		return s.compute(choose[any](s, VBROADCASTI128, VBROADCASTI64X2), from)
	}
	return s.compute(VBROADCASTI64X4, from)
}

func (s *instructionSet) broadcast(word reg.Register) vector {
	low := XMM()
	VMOVQ(word, low)
	return s.compute(VPBROADCASTQ, low)
}

func (s *instructionSet) zero() vector {
	x := s.newVector()
	instruction, err := choose(s, x86.VPXOR, func(a, b, out Op) (*ir.Instruction, error) { return x86.VPXORQ(a, b, out) })(x, x, x)
	if err != nil {
		panic(err)
	}
	instruction.CancellingInputs = true // avo does not know this of AVX-512, and would hold a register from the start
	Instruction(instruction)
	return x
}

func (s *instructionSet) and(x vector, mask Op) vector {
	return s.compute(choose[any](s, VPAND, VPANDQ), mask, x)
}

func (s *instructionSet) shiftRight(x Op, bits int) vector { return s.compute(VPSRLQ, U8(bits), x) }

// subtractIfAtLeast returns x - c where that is not negative, and x elsewhere. It needs x < 2c <= 2^64.
func (s *instructionSet) subtractIfAtLeast(x vector, c Op) vector {
	difference := s.compute(VPSUBQ, c, x)
	if s == avx2 {
		return s.compute(VBLENDVPD, difference, x, difference)
	}
	return s.compute(VPMINUQ, x, difference)
}

// spills is the next free place in the frame of the kernel that is being written, or nil if it has no frame yet.
var spills *Mem

const mostSpills = 32

// keep returns an operand that holds x for a whole loop.
//
// AVX2 has too few registers, so there it is in memory, and must be an instruction's first operand.
func (s *instructionSet) keep(x vector) Op {
	if s == avx512 {
		return x
	}
	if spills == nil {
		aligned := GP64()
		LEAQ(AllocLocal((mostSpills+1)*s.bytes()).Offset(s.bytes()), aligned)
		ANDQ(I32(-s.bytes()), aligned)
		spills = &Mem{Base: aligned}
	}
	place := *spills
	if spills.Disp += s.bytes(); spills.Disp > mostSpills*s.bytes() {
		panic("a kernel keeps too many vectors")
	}
	s.store(x, place)
	return place
}

func (s *instructionSet) constant(word reg.Register) Op { return s.keep(s.broadcast(word)) }

// lanesOf returns a vector of small numbers.
func (s *instructionSet) lanesOf(numbers ...uint64) vector {
	var packed uint64
	for lane, number := range numbers {
		packed |= number << (8 * lane)
	}
	low := XMM()
	VMOVQ(immediate(packed), low)
	return s.compute(choose[any](s, VPMOVZXBD, VPMOVZXBQ), low)
}

// shuffle moves words between two vectors.
type shuffle func(a, b vector) (vector, vector)

// newZip returns the perfect shuffle: a0 b0 a1 b1 and so on, over both vectors.
func (s *instructionSet) newZip() shuffle {
	if s == avx512 {
		return s.newPermutation(s.lanesOf(0, 8, 1, 9, 2, 10, 3, 11), s.lanesOf(4, 12, 5, 13, 6, 14, 7, 15))
	}
	return func(a, b vector) (vector, vector) { return s.swapHalves(s.swapWords(a, b)) }
}

// newUnzip returns the inverse of the perfect shuffle.
func (s *instructionSet) newUnzip() shuffle {
	if s == avx512 {
		return s.newPermutation(s.lanesOf(0, 2, 4, 6, 8, 10, 12, 14), s.lanesOf(1, 3, 5, 7, 9, 11, 13, 15))
	}
	return func(a, b vector) (vector, vector) { return s.swapWords(s.swapHalves(a, b)) }
}

func (s *instructionSet) newPermutation(first, second vector) shuffle {
	return func(a, b vector) (vector, vector) {
		other := s.load(a)
		VPERMT2Q(b, first, other)
		VPERMT2Q(b, second, a)
		return other, a
	}
}

func (s *instructionSet) swapWords(a, b vector) (vector, vector) {
	return s.compute(VPUNPCKLQDQ, b, a), s.compute(VPUNPCKHQDQ, b, a)
}

func (s *instructionSet) swapHalves(a, b vector) (vector, vector) {
	return s.compute(VPERM2I128, U8(0x20), b, a), s.compute(VPERM2I128, U8(0x31), b, a)
}

// newReversal returns a function that loads a vector, or takes one, and puts its words in the opposite order.
func (s *instructionSet) newReversal() func(x Op) vector {
	if s == avx2 {
		return func(x Op) vector { return s.compute(VPERMQ, U8(0b00_01_10_11), x) }
	}
	order := s.lanesOf(7, 6, 5, 4, 3, 2, 1, 0)
	return func(x Op) vector { return s.compute(VPERMQ, x, order) }
}
