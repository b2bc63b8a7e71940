package worker

import (
	"runtime"
	"runtime/debug"
	"time"

	"slotwise/engine/fhe"
)

var serverHandlers = map[string]handler{
	"load":        {needsNothing, 0, (*worker).load},
	"set_table":   {needsServer, 1, (*worker).setTable},
	"add_key":     {needsServer, 1, (*worker).addKey},
	"drop_keys":   {needsServer, 0, (*worker).dropKeys},
	"store":       {needsServer, anyParts, (*worker).store},
	"store_file":  {needsServer, 1, (*worker).storeFile},
	"drop_stored": {needsServer, 0, (*worker).dropStored},
	"evaluate":    {needsServer, anyParts, (*worker).evaluate},
	"begin":       {needsServer, anyParts, (*worker).begin},
	"step":        {needsServer, 0, (*worker).step},
	"read":        {needsServer, 0, (*worker).read},
}

func (w *worker) load(r *request) error {
	if r.Executable == nil {
		return fhe.FormatErrorf("load has no executable")
	}
	if err := w.startServer(r.Executable, r.Threads); err != nil {
		return err
	}
	return w.reply.start(sizesHeader{w.server.BootstrappingKeySizes()})
}

// startServer replaces the server, and sets Go's runtime up for it.
func (w *worker) startServer(executable *fhe.Executable, threads int) (err error) {
	w.server = nil
	if w.server, err = fhe.NewServer(executable, threads); err != nil {
		return err
	}
	runtime.GOMAXPROCS(max(threads, 1))
	if executable.Spec.Parameters.Bootstrapping != nil {
		// The keys take gigabytes, and by default the garbage of one evaluation may take as much again. It holds few
		// pointers, so collecting is cheap.
		debug.SetGCPercent(5)
	}
	return nil
}

func (w *worker) setTable(r *request) error {
	rows, err := parseTable(r.parts[0])
	if err != nil {
		return err
	}
	return w.server.SetTable(r.Table, rows)
}

func (w *worker) addKey(r *request) error { return w.server.AddKey(r.Client, r.Number, r.parts[0]) }

func (w *worker) dropKeys(r *request) error {
	w.server.DropKeys(r.Client)
	return nil
}

func (w *worker) store(r *request) error { return w.server.Store(r.Client, r.Inputs, r.parts) }

func (w *worker) storeFile(r *request) error {
	return w.server.StoreFile(r.Client, r.Inputs, string(r.parts[0]), r.Offsets, r.Checksums)
}

func (w *worker) dropStored(r *request) error { return w.server.DropStored(r.Client, r.Inputs) }

// setArguments gives the server the parts of a request: each input that is not stored, and then each late table.
func (w *worker) setArguments(r *request) (err error) {
	inputs := min(w.server.CountInputs(r.Client), len(r.parts))
	late := make([][]fhe.Row, len(r.parts)-inputs)
	for i := range late {
		if late[i], err = parseTable(r.parts[inputs+i]); err != nil {
			return err
		}
	}
	return w.server.Begin(r.Client, r.parts[:inputs], late)
}

func (w *worker) evaluate(r *request) error {
	if err := w.setArguments(r); err != nil {
		return err
	}
	var times timesHeader
	var lap func(time.Duration)
	if r.Laps {
		times.Laps = []float64{}
		lap = func(d time.Duration) { times.Laps = append(times.Laps, toMilliseconds(d)) }
	}
	start := time.Now()
	if err := w.server.Run(lap); err != nil {
		return err
	}
	times.Milliseconds = toMilliseconds(time.Since(start))
	if err := w.reply.start(times); err != nil {
		return err
	}
	for _, value := range w.server.Outputs() {
		if err := w.sendValue(value); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) begin(r *request) error {
	if err := w.setArguments(r); err != nil {
		return err
	}
	return w.server.Start()
}

func (w *worker) step(*request) error { return w.server.Step() }

func (w *worker) read(r *request) error { return w.sendValue(r.Value) }

func (w *worker) sendValue(value int) error {
	return w.reply.add(func(data []byte) ([]byte, error) { return w.server.AppendValue(data, value) })
}
