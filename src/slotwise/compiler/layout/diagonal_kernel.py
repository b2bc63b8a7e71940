"""The diagonal kernel, for a secret matrix that is packed by its `Diagonals` times one or more secret vectors.

The matrix is never rotated, and each of its ciphertexts meets each vector in one product. The baby steps rotate the
vector, once for all tiles. The products of one giant step are added up before they are relinearized, and the giant
steps are chained by Horner's rule, so that they share one key. The results fill their ciphertexts, row by row.

The client may send a vector in a few *copies*, each rotated further. They stand in for baby steps, and for their keys.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from slotwise.base.arrays import Array, Shape, element_numbers, take
from slotwise.compiler.analysis.linear_map import Access
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.ir.seed_layouts import shortest_period
from slotwise.compiler.layout.candidates import max_ciphertexts
from slotwise.compiler.layout.routes import bits_of
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.layout import Layout, power_of_two, powers_up_to

COPIES = (1, 2, 4)

_CHUNK_SIZE = 1 << 20
_MOST_VECTORS = 256  # each of which takes a ciphertext or more
_MOST_BABY_STEPS = 64
_LIVE_BABY_STEPS = 256  # of all the vectors together, which stay in memory while the matrix is read
_FEWEST_BABY_STEPS = 4  # that many vectors still get
_SPARSEST = 4  # times the ciphertexts of the densest result


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """A contract of two secrets, seen as a matrix times some vectors."""

    side: int  # which of the factors is the matrix
    shapes: tuple[Shape, Shape]  # of the matrix and of the vectors
    transposed: bool
    vectors: Array  # the element at `[vector, column]`
    outputs: Array  # the number of the output at `[vector, row]`
    shape: Shape  # of the result

    @staticmethod
    def match(accesses: Sequence[Access], shapes: Sequence[Shape], side: int) -> MatrixProduct | None:
        """Returns the product, if that factor is read as a whole matrix, and the other has an element for no row."""
        matrix, vector = accesses[side], accesses[1 - side]
        if math.prod(shapes[1 - side]) > min(math.prod(shapes[side]), _MOST_VECTORS * matrix.terms):
            return None
        batch = [axis for axis in matrix.shared_axes if matrix.shape[axis] > 1]
        rows = [axis for axis in range(matrix.kept) if axis not in batch]
        if math.prod(shapes[side]) != matrix.terms * math.prod(matrix.shape[axis] for axis in rows):
            return None
        if not set(rows).issubset(vector.shared_axes):
            return None
        outputs = element_numbers(matrix.shape).transpose([*batch, *rows])
        outputs = outputs.reshape(math.prod(outputs.shape[: len(batch)]), -1)
        vectors = vector.at(outputs[:, 0])
        if not np.array_equal(np.sort(vectors, axis=None), np.arange(math.prod(shapes[1 - side]))):
            return None
        found = (each for each in (False, True) if _reads_matrix(matrix, outputs[0], each))
        if (transposed := next(found, None)) is None:
            return None
        return MatrixProduct(side, (shapes[side], shapes[1 - side]), transposed, vectors, outputs, matrix.shape)

    def suits(self, layout: Layout, slots: int) -> bool:
        """Tells whether the matrix is packed for this product."""
        form = layout.form
        wanted = (self.vectors.shape[1], self.transposed, slots)
        return isinstance(form, Diagonals) and (form.columns, form.transposed, form.slots) == wanted

    def list_tilings(self, slots: int, has_rows: bool) -> list[Diagonals]:
        """Returns the ways to cut the matrix whose results are dense enough. Their baby steps are yet to be chosen.

        If the slots are two rows, no rotation may cross between those. So each has segments of its own, with room.
        """
        columns, tilings = self.vectors.shape[1], []
        for segments in powers_up_to(min(slots, power_of_two(columns)))[has_rows:]:
            count = -(-columns // segments)
            tight = Diagonals(self.shapes[0], columns, self.transposed, slots, segments, count, 1, wraps=False)
            options = [tight] if has_rows else [replace(tight, count=power_of_two(count), wraps=True), tight]
            if options := [each for each in options if each.is_valid]:
                tilings.append(min(options, key=lambda each: (each.tiles * each.count, each.tiles)))
        most = max_ciphertexts(self.shapes[0], slots)
        tilings = [each for each in tilings if 1 < each.tiles * each.count <= most]
        return [each for each in tilings if each.tiles <= _SPARSEST * min(other.tiles for other in tilings)]

    def list_baby_steps(self, tiling: Diagonals) -> Iterator[Diagonals]:
        """Yields the tiling with the fewest baby steps for each number of giant steps."""
        most = min(max(_LIVE_BABY_STEPS // len(self.vectors), _FEWEST_BABY_STEPS), _MOST_BABY_STEPS)
        steps = {-(-tiling.count // giants) for giants in range(1, tiling.count + 1)}
        return (replace(tiling, baby_steps=each) for each in sorted(steps) if each <= most)


@dataclass(frozen=True)
class DiagonalKernel:
    """One way to compute a matrix product: the layout of the matrix, and how many copies of each vector it takes."""

    product: MatrixProduct
    matrix: Diagonals
    copies: int = 1  # of each vector

    @staticmethod
    def of(products: Sequence[MatrixProduct], layouts: Sequence[Layout], slots: int) -> DiagonalKernel | None:
        """Returns the kernel for factors in these layouts, if a matrix is packed for it.

        Vectors in a layout that it does not take must be converted to one copy.
        """
        for product in (each for each in products if each.suits(layouts[each.side], slots)):
            matrix, vectors = layouts[product.side].form, layouts[1 - product.side]
            assert isinstance(matrix, Diagonals)
            kernel = DiagonalKernel(product, matrix, max(len(vectors.index(slots)) // len(product.vectors), 1))
            return kernel if kernel.copies in COPIES and kernel.vector_layout == vectors else replace(kernel, copies=1)
        return None

    @property
    def copy_steps(self) -> int:
        """The baby steps that one copy serves, with that of 0."""
        return -(-self.matrix.baby_steps // self.copies)

    @property
    def folds(self) -> tuple[int, ...]:
        return bits_of(self.matrix.slots - self.matrix.segment_slots)

    @property
    def is_clean(self) -> bool:
        """Whether the slots without a result hold zero. Folds leave copies, which only a single ciphertext can use."""
        return not self.folds or self.matrix.tiles * len(self.product.vectors) == 1

    @property
    def matrix_layout(self) -> Layout:
        layout = Layout.from_form(self.matrix)
        assert layout
        return layout

    @property
    def vector_layout(self) -> Layout:
        """The layout with a ciphertext for each copy of each vector."""
        return _lay_out_vectors(replace(self, matrix=replace(self.matrix, baby_steps=self.copy_steps)))

    @property
    def result_layout(self) -> Layout:
        """The layout with a ciphertext for each tile of each vector."""
        matrix, outputs = self.matrix, self.product.outputs
        tile, row = np.divmod(np.arange(matrix.rows), matrix.tile_rows)
        positions = np.empty(outputs.size, np.int64)
        positions[outputs] = (np.arange(len(outputs))[:, None] * matrix.tiles + tile) * matrix.slots + row
        return Layout.of(
            self.product.shape, positions, matrix.segment_slots if matrix.tiles * len(outputs) == 1 else None
        )


def find_matrix_products(accesses: Sequence[Access], shapes: Sequence[Shape]) -> list[MatrixProduct]:
    """Returns each way in which a contract of two secrets is a matrix times vectors."""
    return [product for side in (0, 1) if (product := MatrixProduct.match(accesses, shapes, side))]


def sketch_kernel(sketch: Sketch, kernel: DiagonalKernel, depth: int) -> None:
    """Adds the kernel's ops, for a result of this depth."""
    matrix, vectors, babies = kernel.matrix, len(kernel.product.vectors), range(1, kernel.copy_steps)
    outputs, giants = vectors * matrix.tiles, -(-matrix.count // matrix.baby_steps)
    rotated = vectors * max(matrix.baby_steps - kernel.copies, 0)
    sketch.add_baby_steps(depth, babies, vectors * kernel.copies * bool(babies), rotated)
    sketch.add_squares(depth, outputs * matrix.count, outputs * (giants - (not kernel.folds)))
    counts = KernelCounts(
        rotations=outputs * (giants - 1),
        folds=outputs * len(kernel.folds),
        additions=outputs * (matrix.count - 1 + len(kernel.folds)),
        outputs=outputs,
        giant_shifts=frozenset([matrix.baby_steps][: giants - 1]),
        fold_shifts=kernel.folds,
    )
    sketch.add_kernel(counts, depth)
    sketch.add_level(depth, outputs)


@lru_cache(16)
def _lay_out_vectors(kernel: DiagonalKernel) -> Layout:
    """Takes a kernel whose baby steps are those of one copy."""
    matrix, vectors = kernel.matrix, kernel.product.vectors
    columns = np.concatenate([matrix.list_columns(copy * matrix.baby_steps) for copy in range(kernel.copies)])
    table = shortest_period(np.concatenate([take(vector, columns, -1) for vector in vectors]), matrix.slots)
    layout = Layout.from_table(kernel.product.shapes[1], table, power_of_two(len(table)))
    assert layout
    return layout


def _reads_matrix(access: Access, rows: Array, transposed: bool) -> bool:
    """Tells whether these outputs read one row each, in order. Without a gather, a row and a column settle it."""
    row_step, column_step = (1, len(rows)) if transposed else (access.terms, 1)
    columns, numbers = np.arange(access.terms) * column_step, np.arange(len(rows))
    if (access.at(rows, slice(1))[:, 0] != numbers * row_step).any():
        return False
    chunks = (
        [numbers[:1]]
        if access.through is None
        else np.array_split(numbers, 1 + len(rows) * access.terms // _CHUNK_SIZE)
    )
    return all((access.at(rows[each]) == each[:, None] * row_step + columns).all() for each in chunks)
