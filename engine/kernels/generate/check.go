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

// checkEachKernel returns a pass that compiles the kernels one by one, so that an error names its kernel.
func checkEachKernel(compile pass.Interface) pass.Func {
	return func(file *ir.File) (failures error) {
		for _, kernel := range file.Functions() {
			err := compile.Execute(&ir.File{Sections: []ir.Section{kernel}})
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

// checkExtensions refuses a kernel that needs more than the processors of its path have.
//
// avo hands out the vector registers from 16 up to any code, though only AVX-512 has them.
func checkExtensions(kernel *ir.Function) error {
	allowed := []string{"AVX", "AVX2", "FMA3", "MMX+", "SSE", "SSE2"}
	isAVX2 := strings.HasPrefix(kernel.Name, avx2.name)
	if !isAVX2 {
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
			if isAVX2 && register.Kind() == reg.KindVector && reg.ToPhysical(register).PhysicalIndex() >= 16 {
				return errors.New("it needs more than 16 vector registers")
			}
		}
	}
	return nil
}
