package kernels

import "golang.org/x/sys/cpu"

func listVectorPaths() (paths []*Path) {
	x := &cpu.X86
	if !x.HasAVX2 || !x.HasFMA {
		return nil
	}
	if x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512VL {
		if x.HasAVX512IFMA {
			narrow, wide := arithmetic{&ifmaNarrow, &ifmaDots, asNarrowShoup, 52}, arithmetic{&ifmaWide, &avx512WideDots, asWideShoup, 60}
			paths = append(paths, &Path{"ifma", 8, narrow, wide, &avx512Words})
		}
		narrow, wide := arithmetic{&avx512Narrow, &avx512NarrowDots, asDoubles, 0}, arithmetic{&avx512Wide, &avx512WideDots, asWideShoup, 60}
		paths = append(paths, &Path{"avx512", 8, narrow, wide, &avx512Words})
	}
	narrow, wide := arithmetic{&avx2Narrow, &avx2NarrowDots, asDoubles, 0}, arithmetic{&avx2Wide, &avx2WideDots, asMontgomery, 60}
	return append(paths, &Path{"avx2", 4, narrow, wide, &avx2Words})
}
