package fhe

import (
	"os"
	"syscall"
	"unsafe"
)

const hugePageBytes = 2 << 20

// askForHugePages spares a slab most misses of the address cache, which a pass over keys has at every small page.
func askForHugePages(slab []uint64) {
	if bytes := unsafe.Slice((*byte)(unsafe.Pointer(&slab[0])), 8*len(slab)); len(bytes) >= hugePageBytes {
		// It is only advice, so a kernel may refuse it.
		_ = syscall.Madvise(bytes[-uintptr(unsafe.Pointer(&bytes[0]))%uintptr(os.Getpagesize()):], syscall.MADV_HUGEPAGE)
	}
}
