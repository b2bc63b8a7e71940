package fhe

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

const tableInputs = 400

// makeTableExecutable reads a table of inputs in two dots, and then each in place. The last input is also an output.
func makeTableExecutable() *Executable {
	fresh := Type{Level: 2, Scale: 1, Degree: 1}
	x := &Executable{
		Spec:   Spec{Parameters: makeParameters(BGV, 1<<11, 0), Inputs: slices.Repeat([]Type{fresh}, tableInputs+1)},
		Values: slices.Repeat([]Type{fresh}, tableInputs+1),
		Tables: []Table{{Type: Type{Level: 2, Scale: 1}, Factor: true, Rows: 2, CachedRows: 2}},
	}
	add := func(in Instruction) int {
		in.Results, x.Values = []int{len(x.Values)}, append(x.Values, fresh)
		x.Instructions = append(x.Instructions, in)
		return in.Results[0]
	}
	var table []int
	for value := range tableInputs {
		table = append(table, value)
	}
	first := add(Instruction{Opcode: "dot", Operands: table, Rows: make([]int, tableInputs)})
	second := add(Instruction{Opcode: "dot", Operands: table[1:], Rows: slices.Repeat([]int{1}, tableInputs-1)})
	sum := add(Instruction{Opcode: "add", Operands: []int{first, second}})
	for _, value := range table {
		tripled := add(Instruction{Opcode: "mul_integer", Operands: []int{value}, Amount: "3"})
		sum = add(Instruction{Opcode: "add", Operands: []int{sum, add(Instruction{Opcode: "sub", Operands: []int{tripled, value}})}})
	}
	x.Outputs = []int{sum, tableInputs}
	return x
}

// storeInFile stores some inputs of client 0, and returns the path of their file.
func storeInFile(t *testing.T, s *Server, numbers []int, inputs [][]byte) string {
	path, whole := filepath.Join(t.TempDir(), "table"), []byte("head")
	var offsets []int64
	var checksums []uint32
	for _, number := range numbers {
		offsets, checksums = append(offsets, int64(len(whole))), append(checksums, crc32.ChecksumIEEE(inputs[number]))
		whole = append(whole, inputs[number]...)
	}
	must(os.WriteFile(path, whole, 0o600))
	must(s.StoreFile(0, numbers, path, offsets, checksums))
	return path
}

func TestStoredInputsGiveTheSameCiphertextInLittleMemory(t *testing.T) {
	defer func(before int64) { mostWaitingBytes = before }(mostWaitingBytes)
	mostWaitingBytes = 1 << 20
	x := makeTableExecutable()
	client := makeClient(&x.Spec)
	var inputs [][]byte
	var numbers []int
	for number := range x.Spec.Inputs {
		inputs, numbers = append(inputs, encryptInput(client, float64(number%2))...), append(numbers, number)
	}
	for _, threads := range []int{1, 3} {
		start := func() *Server {
			server := succeed(NewServer(x, threads))
			must(server.SetTable(0, []Row{{1, 2}, {3, 0}}))
			return server
		}
		eager, server := start(), start()
		wanted := evaluateOne(eager, 0, inputs)
		expectSlots(t, x.Spec.Parameters, decryptOne(client, x.Values[0], wanted), 3*tableInputs, 2*tableInputs)
		must(server.Store(0, numbers[1:100], inputs[1:100]))
		storeInFile(t, server, numbers[100:], inputs)
		if !bytes.Equal(evaluateOne(server, 0, inputs[:1]), wanted) {
			t.Error("stored inputs give another ciphertext")
		}
		if !bytes.Equal(succeed(server.AppendValue(nil, tableInputs)), inputs[tableInputs]) {
			t.Error("a stored input that is an output has changed")
		}
		if expectNoLoans(t, server); threads == 1 && 2*server.arena.total > eager.arena.total {
			t.Errorf("it takes %d residues, and %d with every input unpacked", server.arena.total, eager.arena.total)
		}
		expectFormatError(t, server.Begin(0, inputs, nil), "takes 1 inputs")
		expectFormatError(t, server.Store(0, []int{0, 1}, [][]byte{inputs[0], nil}), "a ciphertext has 0 bytes")
		expectFormatError(t, server.DropStored(0, []int{1, -1}), "no input -1")
		must(server.DropStored(0, []int{1}))
		if server.CountInputs(0) != 2 || server.CountInputs(1) != len(inputs) {
			t.Error("a refusal has changed what is stored, or another client shares it")
		}
	}
}

func TestADamagedFileFailsOnlyThatEvaluation(t *testing.T) {
	x := makeScalingExecutable()
	server, inputs := makeScalingServer(x), encryptInput(makeClient(&x.Spec), 1)
	wanted, path := evaluateOne(server, 0, inputs), storeInFile(t, server, []int{0}, inputs)
	whole := succeed(os.ReadFile(path))
	for _, damaged := range [][]byte{whole[:len(whole)-1], slices.Concat(whole[:99], []byte{^whole[99]}, whole[100:])} {
		must(os.WriteFile(path, damaged, 0o600))
		func() {
			defer func() {
				if cause, _ := recover().(error); !errors.As(cause, new(*StoredError)) {
					t.Errorf("a damaged file gives %v", cause)
				}
			}()
			evaluateOne(server, 0, nil)
		}()
		must(os.WriteFile(path, whole, 0o600))
		if !bytes.Equal(evaluateOne(server, 0, nil), wanted) {
			t.Error("the next evaluation is wrong")
		}
	}
}
