"""The benchmark workloads. Their counts are pinned, so that a slowdown fails without a clock."""

import pytest

from tests.support.checks import slow
from tests.support.scalar_cases import IN_PLACE, SCALARS
from tests.support.suites import build, find_faults
from tests.support.workloads import LOOPS, TENSORS

CASES = TENSORS | LOOPS | SCALARS | IN_PLACE
LARGE = ("matvec_512x784", "matmul_64", "double_matmul", "lola", "lenet")
NAMES = [slow(name) if name in LARGE or name in SCALARS else name for name in CASES]
PINNED = ("ring_degree", "depth", "rotations", "relinearizations", "pt_multiplies", "input_ciphertexts", "buffers")
# On SEAL
BASELINE = {
    "matvec_128x128": (4096, 1, 22, 0, 128, 1, 17),
    "matvec_512x784": (4096, 1, 47, 0, 512, 1, 33),
    "matmul_16x17x19": (8192, 2, 43, 1, 34, 2, 13),
    "matmul_64": (8192, 2, 768, 0, 128, 2, 4),
    "conv_4x16x16": (4096, 1, 11, 0, 36, 1, 10),
    "double_matmul": (8192, 3, 116, 4, 1016, 2, 18),
    "logistic_1024x30": (8192, 3, 40, 8, 24, 8, 2),
    "mlp": (8192, 5, 63, 2, 273, 1, 17),
    "lola": (8192, 5, 53, 2, 181, 1, 17),
    "lenet": (16384, 7, 74, 3, 235, 1, 19),
    "dot_8": (4096, 1, 3, 1, 0, 2, 0),
    "dot_4096": (4096, 1, 11, 1, 0, 4, 0),
    "distance_1000": (4096, 1, 10, 1, 0, 2, 0),
    "linear_polynomial": (2048, 1, 0, 0, 0, 4, 0),
    "quadratic_polynomial": (4096, 2, 0, 0, 0, 5, 0),
    "box_blur_64": (4096, 1, 10, 0, 34, 2, 7),
    "gx_kernel_64": (4096, 1, 10, 0, 24, 2, 5),
    "sum_unrolled": (2048, 0, 5, 0, 0, 1, 1),
    "sum_shuffled": (2048, 0, 5, 0, 0, 1, 1),
    "sum_without_first": (4096, 1, 5, 0, 1, 1, 2),
    "sum_with_one_twice": (4096, 1, 5, 0, 1, 1, 1),
    "product_unrolled": (8192, 3, 3, 2, 0, 1, 1),
    "rotations_all": (4096, 1, 4, 1, 0, 2, 0),
    "rotations_without_zero": (4096, 1, 4, 1, 0, 2, 1),
    "rotations_with_one_twice": (4096, 1, 6, 1, 0, 2, 1),
    "weight_argument": (4096, 1, 5, 0, 9, 1, 4),
    "scalar_argument": (2048, 1, 0, 0, 1, 1, 1),
    "running_total": (4096, 1, 10, 0, 25, 1, 10),
    "every_other": (4096, 2, 5, 1, 3, 1, 3),
    "loop_matvec": (4096, 1, 14, 0, 64, 1, 9),
    "doubling_chain": (2048, 0, 0, 0, 0, 1, 0),
    "dot_in_place": (4096, 1, 3, 1, 0, 2, 0),
}


# On SEAL, and then on Lattigo if that differs.
SEARCHED = {
    "matvec_128x128": [(4096, 1, 7, 0, 8, 2, 4), (2048, 1, 9, 0, 8, 2, 2)],
    "matvec_512x784": [(4096, 1, 28, 0, 208, 2, 16), (4096, 1, 25, 0, 104, 1, 17)],
    "matmul_16x17x19": [(4096, 1, 5, 1, 0, 4, 0), (4096, 1, 6, 1, 0, 4, 0)],
    "matmul_64": [(8192, 2, 70, 4, 60, 4, 34), (8192, 1, 72, 4, 0, 4, 46)],
    "conv_4x16x16": [(4096, 1, 7, 0, 18, 2, 6), (2048, 1, 9, 0, 18, 2, 2)],
    "double_matmul": [(8192, 3, 58, 4, 512, 4, 15), (8192, 3, 42, 2, 256, 1, 17)],
    "logistic_1024x30": [(8192, 3, 2, 1, 10, 8, 1), (8192, 3, 4, 1, 6, 4, 0)],
    "mlp": [(16384, 5, 34, 2, 31, 2, 4), (8192, 5, 44, 2, 29, 1, 5)],
    "lola": [(8192, 5, 46, 2, 117, 1, 9), (8192, 5, 48, 2, 90, 1, 9)],
    "lenet": [(16384, 8, 56, 3, 72, 1, 13), (16384, 8, 69, 3, 70, 1, 13)],
    "dot_8": [(4096, 1, 3, 1, 0, 2, 0), (2048, 1, 4, 1, 0, 2, 0)],
    "dot_4096": [(4096, 1, 12, 1, 0, 2, 0), (2048, 1, 16, 1, 0, 4, 0)],
    "distance_1000": [(4096, 1, 10, 1, 0, 2, 0), (2048, 1, 15, 1, 0, 2, 0)],
    "linear_polynomial": [(2048, 1, 0, 0, 0, 4, 0)],
    "quadratic_polynomial": [(4096, 2, 0, 0, 0, 5, 0)],
    "box_blur_64": [(8192, 0, 6, 0, 0, 2, 3), (8192, 0, 8, 0, 0, 1, 0)],
    "gx_kernel_64": [(4096, 1, 6, 0, 22, 2, 5), (8192, 0, 5, 0, 0, 1, 3)],
    "sum_unrolled": [(2048, 0, 5, 0, 0, 1, 1), (2048, 0, 7, 0, 0, 1, 0)],
    "sum_shuffled": [(2048, 0, 5, 0, 0, 1, 1), (2048, 0, 7, 0, 0, 1, 0)],
    "sum_without_first": [(4096, 1, 5, 0, 1, 1, 2), (2048, 1, 7, 0, 1, 1, 1)],
    "sum_with_one_twice": [(4096, 1, 5, 0, 1, 1, 1), (2048, 1, 7, 0, 1, 1, 0)],
    "product_unrolled": [(8192, 3, 3, 2, 0, 1, 1)],
    "rotations_all": [(4096, 1, 4, 1, 0, 2, 0), (2048, 1, 6, 1, 0, 2, 0)],
    "rotations_without_zero": [(4096, 1, 4, 1, 0, 2, 1), (2048, 1, 6, 1, 0, 2, 0)],
    "rotations_with_one_twice": [(4096, 1, 6, 1, 0, 2, 1), (2048, 1, 7, 1, 0, 2, 2)],
    "weight_argument": [(4096, 1, 4, 0, 1, 1, 1), (4096, 1, 6, 0, 1, 1, 0)],
    "scalar_argument": [(2048, 1, 0, 0, 1, 1, 1), (2048, 1, 0, 0, 1, 1, 0)],
    "running_total": [(4096, 1, 6, 0, 1, 1, 2), (2048, 1, 8, 0, 1, 1, 1)],
    "every_other": [(4096, 2, 5, 1, 3, 1, 3), (4096, 2, 7, 1, 3, 1, 2)],
    "loop_matvec": [(4096, 1, 6, 0, 1, 1, 1), (2048, 1, 8, 0, 2, 1, 1)],
    "doubling_chain": [(2048, 0, 0, 0, 0, 1, 0)],
    "dot_in_place": [(4096, 1, 3, 1, 0, 2, 0), (2048, 1, 4, 1, 0, 2, 0)],
}


@pytest.mark.parametrize("name", NAMES)
def test_the_workload_is_right_and_takes_its_pinned_counts(backend, name):
    case = CASES[name]()
    program = build(case, backend=backend)
    assert find_faults(case, program, backend) == []
    assert tuple(program.stats[key] for key in PINNED) == SEARCHED[name][0 if backend == "seal" else -1]


@pytest.mark.parametrize("name", NAMES)
def test_the_baseline_is_right_and_takes_its_pinned_counts(name):
    case = CASES[name]()
    program = build(case, backend="seal", layouts="propagate")
    assert find_faults(case, program, "seal") == []
    assert tuple(program.stats[key] for key in PINNED) == BASELINE[name]
