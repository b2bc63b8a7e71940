package kernels

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// PathVariable names the environment variable that forces a path.
const PathVariable = "SLOTWISE_KERNELS"

const (
	narrowBits = 50 // a prime of so many bits fits IFMA and doubles, with room for sums
	wideBits   = 60 // and one of so many fits a word
)

// Path is the kernels for one kind of processor. The scalar path has none.
type Path struct {
	Name         string
	lanes        int // the words in a vector
	narrow, wide arithmetic
	words        *wordKernels
}

// arithmetic is the kernels for primes of one width.
type arithmetic struct {
	*twiddleKernels
	dots      *dotKernels
	factors   factorForm
	radixBits uint // a dot divides by 2 to this power. With 0, its weights are doubles.
}

// factorForm says what the two words of a Factor are. The generator has the arithmetic of each.
type factorForm int

const (
	asLattigo factorForm = iota
	asDoubles
	asNarrowShoup
	asWideShoup
	asMontgomery
)

// ErrNoSuchPath says that the environment is at fault.
var ErrNoSuchPath = errors.New("which is no path of this processor")

var scalarPath = &Path{Name: "scalar", lanes: 1}

// ListPaths returns the paths that this processor can run, the fastest first.
func ListPaths() []*Path { return append(listVectorPaths(), scalarPath) }

// ChoosePath returns the path that the environment names, or else the fastest.
func ChoosePath() (*Path, error) {
	wanted, names := os.Getenv(PathVariable), []string{}
	for _, path := range ListPaths() {
		if wanted == "" || wanted == path.Name {
			return path, nil
		}
		names = append(names, path.Name)
	}
	return nil, fmt.Errorf("%s is %q, %w: it runs only %s", PathVariable, wanted, ErrNoSuchPath, strings.Join(names, ", "))
}

// The generator says what each of these kernels computes.
type (
	passKernel   func(out, x, twiddles *uint64, node, words, stride int, q uint64)
	leafKernel   func(out, x, twiddles *uint64, words int, q uint64)
	factorKernel func(out, x *uint64, words int, q, c, cQuotient uint64)
	dotKernel    func(out, addend *uint64, xs, weights *[]uint64, count, start, words, shift int, offset, q, minusInverse uint64)

	twiddleKernels struct {
		forwardFirst, forward4, forward2, inverse2, inverse4 passKernel
		inverseLast                                          func(out, x, twiddles *uint64, node, words, stride int, q, c, cQuotient, cw, cwQuotient uint64)
		forwardLeaves, inverseLeaves                         leafKernel
		fold, unfold, scale                                  factorKernel
		scaleDifference                                      func(out, x, y *uint64, words int, q, c, cQuotient uint64)
	}
	dotKernels struct {
		dense, runs, combine dotKernel
		weigh, prepare       func(out, x *uint64, words int, q uint64) // nil where words serve as they are
		// Only the arithmetic of doubles has these.
		short, denseOperands, shortOperands dotKernel
		forwardDigit                        func(out, x, twiddles *uint64, node, words, stride int, q, shift, mask, half uint64)
		foldDigit                           func(out, x *uint64, words int, q, c, cQuotient, shift, mask, half uint64)
		leavesToOperands                    leafKernel
		tensor2, tensor3                    func(outs, xs, ys *[]uint64, start, words int, q, c, cQuotient uint64)
	}
	wordKernels struct {
		add, sub       func(out, x, y *uint64, words int, q uint64)
		smallDigit     func(out, x *uint64, words int, shift, mask, offset, q uint64)
		largeDigit     func(out, x *uint64, words int, shift, mask, offset, q, c, cQuotient uint64)
		permute        func(out, addend, x, moves *uint64, words int, q uint64)
		countOverflows func(out *uint64, ys *[]uint64, moduli *float64, count, start, words int)
		unpack         func(out *uint64, data *byte, plan *uint64, words, width int, mask uint64)
	}
)

// groupWords is what the kernels' loops take at once, at most.
const groupWords = 64

// first returns the address of the first of so many words, after the checks that assembly does not make.
func first(words []uint64, count int) *uint64 {
	if count%groupWords != 0 || count > len(words) {
		panic("kernels: a slice is too short, or not in whole groups of words")
	}
	return &words[0]
}

// firstOrNil is first for an operand that may be left out.
func firstOrNil(words []uint64, count int) *uint64 {
	if words == nil {
		return nil
	}
	return first(words, count)
}
