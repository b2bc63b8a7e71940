package fhe

import (
	"bufio"
	"flag"
	"os"
	"runtime"
)

// The requests to a program's worker, as a server. It keeps the keys of each client under a number.
const (
	// requestSizes is answered by what sizes gives.
	requestSizes = 's'
	// requestTable has a row of a fixed table's number, and the table. It stands in for the file of weights.
	requestTable = 'w'
	// requestAddKey has a row of the client's number and the key's, and the key.
	requestAddKey = 'a'
	// requestDropKeys has a row of the client's number.
	requestDropKeys = 'd'
	// requestEvaluate has that row, each input and each late table. It is answered by the outputs.
	requestEvaluate = 'e'
)

// Main loads the weights, and answers requests on standard input until that is closed.
func Main(program *Program) {
	weights := flag.String("weights", "weights.bin", "the file that holds the program's fixed tables, if any does")
	budget := flag.Int("encoding-budget", 4<<30, "the most bytes of encoded plaintexts to keep")
	threads := flag.Int("threads", 1, "the most threads that an evaluation may use")
	flag.Parse()
	e := NewEvaluator(program, *threads, *budget)
	if *weights != "" {
		loadWeights(e, *weights)
	}
	h := sessionHandlers(e)
	h[requestSizes] = func(_ [][]byte, r reply) { r.with(e.sizes(program)...) }
	h[requestTable] = func(parts [][]byte, r reply) {
		e.SetTable(int(rowsIn(parts[0])[0][0]), rowsIn(parts[1]))
		r.with()
	}
	h[requestAddKey] = func(parts [][]byte, r reply) {
		numbers := rowsIn(parts[0])[0]
		e.UseKeys(numbers[0])
		e.SetKey(int(numbers[1]), parts[1])
		r.with()
	}
	h[requestDropKeys] = func(parts [][]byte, r reply) {
		e.DropKeys(rowsIn(parts[0])[0][0])
		r.with()
	}
	h[requestEvaluate] = func(parts [][]byte, r reply) {
		e.UseKeys(rowsIn(parts[0])[0][0])
		e.SetInputs(parts[1:])
		r.with(e.Pack(e.Run(program.lateTables(parts[1+len(program.Inputs):])))...)
		// Go would let garbage grow to the size of all the keys. This takes little time, once the answer is on its way.
		exitOn(r.out.Flush())
		runtime.GC()
	}
	serve(h)
}

func loadWeights(e *Evaluator, path string) {
	file, err := os.Open(path)
	exitOn(err)
	defer file.Close()
	in := bufio.NewReader(file)
	for table, encoding := range e.program.Tables {
		if !encoding.Late {
			e.SetTable(table, readTable(in))
		}
	}
}

func (p *Program) lateTables(parts [][]byte) map[int][]Row {
	late := map[int][]Row{}
	for table, encoding := range p.Tables {
		if encoding.Late {
			late[table] = rowsIn(parts[len(late)])
		}
	}
	return late
}
