package fhe

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"time"
)

// The requests. Each is one byte, and each answer is made of tables.
const (
	// requestRun is followed by a table of the inputs and by each late table. The answer is a table of the outputs,
	// and a row of the nanoseconds taken to encrypt, to evaluate and to decrypt.
	requestRun = 'r'
	// requestTraffic is answered by the bytes of the keys, and of the last run's inputs and outputs.
	requestTraffic = 't'
	// requestNoise is answered by the noise budget of the last run.
	requestNoise = 'n'
	// requestLaps is answered by the nanoseconds of each op of the last run, if the program notes them.
	requestLaps = 'l'
	// requestKeys replaces all keys with fresh ones, and is answered by a zero.
	requestKeys = 'k'
)

// Main makes keys, loads the weights, and answers requests on standard input until that is closed.
func Main(program *Program) {
	weights := flag.String("weights", "weights.bin", "the file that holds the program's fixed tables")
	budget := flag.Int("encoding-budget", 4<<30, "the most bytes of encoded plaintexts to keep")
	threads := flag.Int("threads", 1, "the most threads that an evaluation may use")
	flag.Parse()
	w := worker{program: program, client: NewClient(program), evaluator: NewEvaluator(program, *threads, *budget)}
	w.makeKeys()
	err := w.loadWeights(*weights)
	if err == nil {
		err = w.serve(bufio.NewReader(os.Stdin), bufio.NewWriter(os.Stdout))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type worker struct {
	program   *Program
	client    *Client
	evaluator *Evaluator

	keyBytes, uploadBytes, downloadBytes int
}

// makeKeys passes each key as it would be sent. So does run with the ciphertexts, between the times that it takes.
func (w *worker) makeKeys() {
	w.keyBytes = 0
	for _, k := range w.program.Keys {
		data := w.client.EvaluationKey(k)
		w.evaluator.SetKey(k, data)
		w.keyBytes += len(data)
	}
	w.client.BootstrappingKeys(func(number int, data []byte) {
		w.evaluator.SetBootstrappingKey(number, data)
		w.keyBytes += len(data)
	})
}

func (w *worker) loadWeights(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReader(file)
	for table, encoding := range w.program.Tables {
		if !encoding.Late {
			rows, err := readTable(in)
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
			w.evaluator.SetTable(table, rows)
		}
	}
	return nil
}

// serve first sends a table that holds one zero, to say that it is ready.
func (w *worker) serve(in *bufio.Reader, out *bufio.Writer) error {
	err := writeTable(out, Row{0})
	for err == nil {
		if err = out.Flush(); err != nil {
			break
		}
		var request byte
		if request, err = in.ReadByte(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = w.answer(request, in, out)
		}
	}
	return err
}

func (w *worker) answer(request byte, in io.Reader, out io.Writer) error {
	switch request {
	case requestRun:
		return w.run(in, out)
	case requestTraffic:
		return writeTable(out, Row{uint64(w.keyBytes), uint64(w.uploadBytes), uint64(w.downloadBytes)})
	case requestLaps:
		return writeTable(out, w.evaluator.laps)
	case requestNoise:
		return writeTable(out, Row{math.Float64bits(w.client.NoiseBudget())})
	case requestKeys:
		w.client = NewClient(w.program)
		w.makeKeys()
		return writeTable(out, Row{0})
	}
	return fmt.Errorf("unknown request %q", request)
}

func (w *worker) run(in io.Reader, out io.Writer) error {
	vectors, err := readTable(in)
	if err != nil {
		return err
	}
	late := map[int][]Row{}
	for table, encoding := range w.program.Tables {
		if encoding.Late {
			if late[table], err = readTable(in); err != nil {
				return err
			}
		}
	}
	var times Row
	timed := func(step func()) {
		start := time.Now()
		step()
		times = append(times, uint64(time.Since(start).Nanoseconds()))
	}
	var outputs []*Ciphertext
	var results []Row
	timed(func() { w.client.Encrypt(vectors) })
	upload := w.client.Pack(w.client.Inputs)
	w.evaluator.Unpack(upload, w.evaluator.Inputs())
	timed(func() { outputs = w.evaluator.Run(late) })
	download := w.evaluator.Pack(outputs)
	w.client.Unpack(download, w.client.Outputs)
	timed(func() { results = w.client.Decrypt() })
	w.uploadBytes, w.downloadBytes = len(upload), len(download)
	return errors.Join(writeTable(out, results...), writeTable(out, times))
}
