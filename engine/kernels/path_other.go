//go:build !amd64

package kernels

func listVectorPaths() []*Path { return nil }
