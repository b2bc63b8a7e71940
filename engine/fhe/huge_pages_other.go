//go:build !linux

package fhe

func askForHugePages([]uint64) {}
