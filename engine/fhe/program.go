package fhe

import (
	"slices"

	"slotwise/engine/threads"
)

// A dot of fewer distinct operands finds them in the cache anyway.
const fewestSharedOperands = 4

// program is an Executable whose numbers are checked and resolved.
type program struct {
	steps   []step // one for each instruction
	graph   threads.Graph
	readers []int32 // how many steps read each value. An output has one more, and so is kept.
	// permutingGains holds, by the number of a key, about the passes over a residue that permuting its rows saves.
	permutingGains map[int]int
}

// step is one instruction. Its table and constants were looked up when the executable was loaded.
type step struct {
	Instruction
	reads []int // its distinct operands, in order
	dots  []dot // what it computes, if it is a dot or has gathered some
	// Just one of these is set. An op that writes in place takes over an operand that nothing else will read.
	writeInPlace func(e evaluator, out, a, b *Ciphertext)
	compute      computation
}

// dot is such an instruction, with its table.
type dot struct {
	*Instruction
	table *plaintextTable
}

type computation func(e evaluator, operands []*Ciphertext, keys []*key) []*Ciphertext

func listDistinct(values []int) []int { return slices.Compact(slices.Sorted(slices.Values(values))) }

// gatherDots moves each dot into an earlier one that has most of its operands, and leaves an empty step in its place.
//
// The giant steps of a matrix all multiply the same baby steps. Together they read those from memory only once.
func (s *Server) gatherDots(authors map[int]int) {
	var leader *step
	var start int
	for number := range s.steps {
		next := &s.steps[number]
		if next.Opcode != "dot" || s.tables[next.Table].CachedRows < s.tables[next.Table].Rows {
			continue
		}
		operands := listDistinct(next.Operands)
		if len(operands) < fewestSharedOperands {
			continue
		}
		shared := 0
		for _, value := range operands {
			if leader != nil && slices.Contains(leader.Operands, value) {
				shared++
			}
		}
		isReady := !slices.ContainsFunc(operands, func(value int) bool { return authors[value] >= start })
		// The results wait for their turn, so there are never more of them than operands.
		if 2*shared < len(operands) || !isReady || len(leader.dots) >= len(operands) || s.shapeOf(next) != s.shapeOf(leader) {
			leader, start = next, number
			continue
		}
		leader.dots = append(leader.dots, next.dots...)
		leader.Operands, leader.Results = slices.Concat(leader.Operands, next.Operands), slices.Concat(leader.Results, next.Results)
		leader.compute = computeDots(leader.dots)
		*next = step{compute: func(evaluator, []*Ciphertext, []*key) []*Ciphertext { return nil }}
	}
}

func (s *Server) shapeOf(each *step) shape { return s.executable.Values[each.Results[0]].shape() }

// computeDots takes the operands of all the dots, one list after another.
func computeDots(dots []dot) computation {
	return func(e evaluator, operands []*Ciphertext, _ []*key) (results []*Ciphertext) {
		sums := make([]products, len(dots))
		for i, dot := range dots {
			sums[i] = products{sum: new(Ciphertext), inputs: operands[:len(dot.Rows)]}
			for _, row := range dot.Rows {
				sums[i].weights = append(sums[i].weights, dot.table.cached[row])
			}
			results, operands = append(results, sums[i].sum), operands[len(dot.Rows):]
		}
		e.AddProducts(sums...)
		return results
	}
}

// link counts the readers of each value, and makes each step wait for those that give its operands.
func (s *Server) link() {
	s.readers = make([]int32, len(s.executable.Values))
	authors := map[int]int{}
	for number := range s.steps {
		each, needs := &s.steps[number], []int{}
		each.reads = listDistinct(each.Operands)
		for _, value := range each.reads {
			if author, isComputed := authors[value]; isComputed {
				needs = append(needs, author)
			}
			s.readers[value]++
		}
		for _, value := range each.Results {
			authors[value] = number
		}
		s.graph.Add(needs, s.measureStep(each))
	}
	for _, value := range s.executable.Outputs {
		s.readers[value]++
	}
}

// measureStep returns about the bytes of a step's results and of its work.
func (s *Server) measureStep(each *step) int {
	if len(each.Results) == 0 {
		return 0
	}
	result := s.shapeOf(each)
	residues := len(s.listPrimes(result.level, true)) * (result.degree + 1) * (len(each.Results) + min(len(each.Keys), 1))
	if each.Opcode == "bootstrap" {
		residues = bootstrappingCiphertexts * 2 * len(s.bootstrapping.moduli)
	}
	return 8 * s.n * residues
}
