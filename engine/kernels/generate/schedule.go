package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/reg"
)

// issueWidth is how many vector instructions a processor starts in a cycle.
const issueWidth = 3

// interleave reorders each stretch of vector instructions, so that independent ones take turns.
//
// A modular product is a long chain of slow instructions, and a processor looks only so far ahead for other work. The
// kernels write one chain after another. An instruction moves up as far as the registers allow.
func interleave(kernel *ir.Function, registers int) error {
	analyses := pass.Concat(pass.FunctionPass(pass.LabelTarget), pass.FunctionPass(pass.CFG), pass.FunctionPass(pass.Liveness))
	if err := analyses.Execute(&ir.File{Sections: []ir.Section{kernel}}); err != nil {
		return err
	}
	for start := 0; start < len(kernel.Nodes); start++ {
		var stretch []*ir.Instruction
		for _, node := range kernel.Nodes[start:] {
			if instruction, ok := node.(*ir.Instruction); ok && strings.HasPrefix(instruction.Opcode, "V") && instruction.Opcode != "VZEROUPPER" {
				stretch = append(stretch, instruction)
			} else {
				break
			}
		}
		for _, instruction := range reorder(stretch, registers) {
			kernel.Nodes[start] = instruction
			start++
		}
	}
	for _, instruction := range kernel.Instructions() {
		instruction.Pred, instruction.Succ = nil, nil
	}
	return nil
}

type operation struct {
	*ir.Instruction
	reads, writes []any // registers by their IDs, and places in memory by their text
	needs         []*operation
	height        int // the cycles from its start to the end of the stretch, at least
	doneAt        int // or 0 while it has no turn
}

func describe(instruction *ir.Instruction) *operation {
	op := &operation{Instruction: instruction}
	list := func(registers []reg.Register, operands []operand.Op) (places []any) {
		for _, register := range registers {
			places = append(places, register.ID())
		}
		for _, each := range operands {
			if operand.IsMem(each) {
				places = append(places, each.Asm())
			}
		}
		return places
	}
	op.reads, op.writes = list(instruction.InputRegisters(), instruction.Inputs), list(instruction.OutputRegisters(), instruction.Outputs)
	return op
}

func (op *operation) latency() int {
	switch name := op.Opcode; {
	case strings.Contains(name, "MUL") || strings.Contains(name, "MADD") || strings.Contains(name, "MSUB"):
		return 4
	case strings.HasSuffix(name, "PD") || strings.HasPrefix(name, "VPERM"):
		return 3
	}
	return 1
}

func overlap(a, b []any) bool {
	return slices.ContainsFunc(a, func(place any) bool { return slices.Contains(b, place) })
}

// reorder gives each turn to the instruction that can start first, and then to the one with the longest way to go.
func reorder(stretch []*ir.Instruction, registers int) (order []*ir.Instruction) {
	left := mapAll(stretch, describe)
	for i, op := range slices.Backward(left) {
		op.height += op.latency()
		for _, earlier := range left[:i] {
			if overlap(earlier.writes, op.reads) || overlap(earlier.writes, op.writes) || overlap(earlier.reads, op.writes) {
				op.needs, earlier.height = append(op.needs, earlier), max(earlier.height, op.height)
			}
		}
	}
	for cycle, turns := 0, 0; len(left) > 0; turns++ {
		startOf := func(op *operation) int {
			return slices.Max(append(mapAll(op.needs, func(needed *operation) int { return needed.doneAt }), cycle))
		}
		ready := slices.DeleteFunc(slices.Clone(left), func(op *operation) bool {
			return slices.ContainsFunc(op.needs, func(needed *operation) bool { return needed.doneAt == 0 })
		})
		slices.SortStableFunc(ready, func(a, b *operation) int { return cmp.Or(startOf(a)-startOf(b), b.height-a.height) })
		for _, op := range ready {
			rest := slices.DeleteFunc(slices.Clone(left), func(other *operation) bool { return other == op })
			// The rest must still fit in the order in which it was written.
			if op == left[0] || countRegisters(append([]*operation{op}, rest...), stretch[len(stretch)-1].LiveOut) <= registers {
				cycle = startOf(op)
				op.doneAt, order, left = cycle+op.latency(), append(order, op.Instruction), rest
				break
			}
		}
		if turns%issueWidth == issueWidth-1 {
			cycle++
		}
	}
	return order
}

// countRegisters returns the most vectors that are live at once.
func countRegisters(order []*operation, liveAfter reg.MaskSet) (most int) {
	live := map[any]bool{}
	for id := range liveAfter.OfKind(reg.KindVector) {
		live[id] = true
	}
	for _, op := range slices.Backward(order) {
		most = max(most, len(live))
		for _, place := range op.writes {
			delete(live, place)
		}
		for _, place := range op.reads {
			if id, isRegister := place.(reg.ID); isRegister && id.Kind() == reg.KindVector {
				live[id] = true
			}
		}
	}
	return most
}
