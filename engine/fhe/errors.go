package fhe

import "fmt"

// FormatError says that what was given is at fault, such as parameters that Lattigo rejects or a key of the wrong size.
type FormatError struct{ cause string }

func (e *FormatError) Error() string { return e.cause }

// FormatErrorf returns a *FormatError, as fmt.Errorf returns an error.
func FormatErrorf(format string, arguments ...any) error {
	return &FormatError{fmt.Sprintf(format, arguments...)}
}

// must panics on an error that only a fault in the compiler or the engine can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// succeed is must for a call that also has a result.
func succeed[T any](result T, err error) T {
	must(err)
	return result
}

// blameParameters, when deferred, turns a panic into a *FormatError. Lattigo rejects some parameters by panicking.
func blameParameters(err *error) {
	if cause := recover(); cause != nil {
		*err = FormatErrorf("Lattigo rejects the parameters: %v", cause)
	}
}

func checkNumber(what string, number, count int) error {
	if number < 0 || number >= count {
		return FormatErrorf("there is no %s %d", what, number)
	}
	return nil
}

func checkSize(what string, data []byte, size int) error {
	if len(data) != size {
		return FormatErrorf("%s has %d bytes, not %d", what, len(data), size)
	}
	return nil
}
