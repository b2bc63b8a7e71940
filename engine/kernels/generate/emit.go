package main

import (
	"fmt"
	"reflect"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const wordBytes, lineBytes = 8, 64

// emit writes any of avo's instructions. As in all Go assembly, the destination is the last operand.
func emit(instruction any, operands ...Op) {
	reflect.ValueOf(instruction).Call(mapAll(operands, func(operand Op) reflect.Value { return reflect.ValueOf(operand) }))
}

func mapAll[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

var labels int

func newLabel(purpose string) string {
	labels++
	return fmt.Sprint(purpose, labels)
}

// repeat writes a loop that runs at least once, and takes a step off a counter until that is 0.
func repeat(counter reg.Register, step int, body func()) {
	top := newLabel("loop")
	Label(top)
	body()
	SUBQ(U32(step), counter)
	JG(LabelRef(top))
}

// unlessZero writes code that is skipped if a register is 0.
func unlessZero(register reg.Register, body func()) {
	end := newLabel("skip")
	TESTQ(register, register)
	JZ(LabelRef(end))
	body()
	Label(end)
}

// parameter loads an integer or a pointer that the kernel takes.
func parameter(name string) reg.Register { return Load(Param(name), GP64()) }

// bytesOf loads a number of words that the kernel takes, in bytes.
func bytesOf(name string) reg.Register {
	count := parameter(name)
	SHLQ(U8(3), count)
	return count
}

func immediate(value uint64) reg.Register {
	register := GP64()
	MOVQ(U64(value), register)
	return register
}

func duplicate(from reg.Register) reg.Register {
	register := GP64()
	MOVQ(from, register)
	return register
}

func advance(bytes int, pointers ...reg.Register) {
	for _, pointer := range pointers {
		ADDQ(U32(bytes), pointer)
	}
}

func at(pointer reg.Register, bytes int) Mem { return Mem{Base: pointer, Disp: bytes} }
