package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/reg"
)

// compileEachKernel returns a pass that compiles the kernels one by one, so that an error names its kernel.
func compileEachKernel(compile pass.Interface) pass.Func {
	return func(file *ir.File) (failures error) {
		for _, kernel := range file.Functions() {
			// avo's allocator may waste a register.
			err := interleave(kernel, setOf(kernel).registers-1)
			if err == nil {
				err = compile.Execute(&ir.File{Sections: []ir.Section{kernel}})
			}
			if err == nil {
				err = checkExtensions(kernel)
			}
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", kernel.Name, err))
			}
		}
		return failures
	}
}

func setOf(kernel *ir.Function) *instructionSet {
	if strings.HasPrefix(kernel.Name, avx2.name) {
		return avx2
	}
	return avx512
}

// checkExtensions refuses a kernel that needs more than the processors of its path have.
//
// avo hands out the vector registers from 16 up to any code, though only AVX-512 has them.
func checkExtensions(kernel *ir.Function) error {
	allowed := []string{"AVX", "AVX2", "FMA3", "MMX+", "SSE", "SSE2"}
	set := setOf(kernel)
	if set == avx512 {
		allowed = append(allowed, "AVX512F", "AVX512DQ", "AVX512VL")
	}
	if strings.HasPrefix(kernel.Name, "ifma") {
		allowed = append(allowed, "AVX512IFMA")
	}
	for _, extension := range kernel.ISA {
		if !slices.Contains(allowed, extension) {
			return fmt.Errorf("it needs %s", extension)
		}
	}
	for _, instruction := range kernel.Instructions() {
		for _, register := range instruction.Registers() {
			if register.Kind() == reg.KindVector && int(reg.ToPhysical(register).PhysicalIndex()) >= set.registers {
				return fmt.Errorf("it needs more than %d vector registers", set.registers)
			}
		}
	}
	return nil
}
