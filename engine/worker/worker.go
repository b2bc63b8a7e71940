// Package worker answers the requests of slotwise on standard input and output, with package fhe.
//
// A message is a list of parts, and the first is a JSON header. Each request gets one reply, which may be an error.
package worker

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"time"

	"slotwise/engine/fhe"
	"slotwise/engine/kernels"
)

// worker holds what the requests so far have set up.
type worker struct {
	client *fhe.Client // nil before open_client
	server *fhe.Server // nil before load
	reply  reply
}

// Main answers requests until standard input is closed or the parent process ends.
//
// Given an executable, it first loads that and its fixed tables, as the flags -weights and -threads say.
func Main(executable *fhe.Executable) {
	go exitWithParent(os.Getppid())
	w := new(worker)
	if executable != nil {
		weights := flag.String("weights", "weights.bin", "the file of the fixed tables; if empty, requests must set them")
		threads := flag.Int("threads", 1, "the most threads that an evaluation may use")
		flag.Parse()
		exitOnError(catchPanic(func() error { return w.preload(executable, *weights, *threads) }))
	}
	exitOnError(w.serve(os.Stdin, os.Stdout))
}

// exitWithParent stops the worker soon after its parent. An evaluation could otherwise hold gigabytes for minutes more.
//
// On Windows the parent's number never changes, and the worker ends when it finds its input closed.
func exitWithParent(parent int) {
	for os.Getppid() == parent {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// preload loads an executable, and its fixed tables from a file that holds them one after another.
func (w *worker) preload(executable *fhe.Executable, weights string, threads int) error {
	if err := w.startServer(executable, threads); err != nil || weights == "" {
		return err
	}
	file, err := os.Open(weights)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	rest := &io.LimitedReader{R: file, N: info.Size()}
	for number, table := range executable.Tables {
		if table.Late {
			continue
		}
		rows, err := readTable(rest)
		if err == nil {
			err = w.server.SetTable(number, rows)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", weights, err)
		}
	}
	if rest.N > 0 {
		return fmt.Errorf("%s: the file goes on after its last table", weights)
	}
	return nil
}

// serve answers requests until the input is closed.
func (w *worker) serve(in io.Reader, out io.Writer) error {
	frames, garbage, handlers := newFrameReader(in), newCollector(), maps.Clone(clientHandlers)
	maps.Copy(handlers, serverHandlers)
	for {
		garbage.collectIfDue()
		parts, err := frames.read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := w.respond(handlers, parts); err != nil {
			return err
		}
		if err := w.reply.send(out); err != nil {
			return err
		}
		frames.release()
	}
}

// respond builds the reply to one message, which describes the error if the request fails.
func (w *worker) respond(handlers map[string]handler, parts [][]byte) error {
	if err := catchPanic(func() error { return w.answer(handlers, parts) }); err != nil {
		return w.reply.start(describeError(err))
	}
	return nil
}

// answer checks one message, and passes it to its handler.
func (w *worker) answer(handlers map[string]handler, parts [][]byte) error {
	if len(parts) == 0 {
		return fhe.FormatErrorf("a request has no header")
	}
	r := &request{parts: parts[1:]}
	if err := json.Unmarshal(parts[0], r); err != nil {
		return fhe.FormatErrorf("a request's header cannot be read: %v", err)
	}
	h, isKnown := handlers[r.Name]
	switch {
	case !isKnown:
		return fhe.FormatErrorf("there is no request %q", r.Name)
	case h.parts != anyParts && len(r.parts) != h.parts:
		return fhe.FormatErrorf("%s takes %d parts after its header, not %d", r.Name, h.parts, len(r.parts))
	case h.needs == needsClient && w.client == nil:
		return fmt.Errorf("%s must follow open_client", r.Name)
	case h.needs == needsServer && w.server == nil:
		return fmt.Errorf("%s must follow load", r.Name)
	}
	// The header is empty unless the handler starts another.
	if err := w.reply.start(struct{}{}); err != nil {
		return err
	}
	return h.answer(w, r)
}

// catchPanic returns a panic as an error. That has no stack, since a server may send it on to its clients.
func catchPanic(do func() error) (err error) {
	defer func() {
		cause := recover()
		if stored, isStored := cause.(*fhe.StoredError); isStored {
			err = stored
		} else if cause != nil {
			err = fmt.Errorf("the engine failed: %v", cause)
		}
	}()
	return do()
}

// describeError returns the header of an error reply.
func describeError(err error) any {
	kind, wayOut := "BackendError", "This is a fault in slotwise. Please report it."
	if formatError := (*fhe.FormatError)(nil); errors.As(err, &formatError) {
		kind, wayOut = "FormatError", "Check that it is undamaged, and was made for this program."
	} else if storedError := (*fhe.StoredError)(nil); errors.As(err, &storedError) {
		kind, wayOut = "FormatError", "Store it again."
	} else if errors.Is(err, kernels.ErrNoSuchPath) {
		wayOut = "Name one of those, or unset the variable to get the fastest."
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return map[string]any{"error": map[string]string{"kind": kind, "cause": cause, "way_out": wayOut}}
}
