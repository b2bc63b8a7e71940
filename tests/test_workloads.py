"""The benchmark workloads. Their counts are pinned, so that a slowdown fails without a clock."""

import pytest
from check import build, faults
from scalar_cases import SCALARS
from workloads import LOOPS, TENSORS

CASES = TENSORS | LOOPS | SCALARS
PINNED = ("ring_degree", "depth", "rotations", "relinearizations", "pt_multiplies", "input_ciphertexts")
BASELINE = {
    "matvec_128x128": (4096, 1, 22, 0, 128, 1),
    "matvec_512x784": (4096, 1, 47, 0, 512, 1),
    "matmul_16x17x19": (8192, 2, 43, 1, 34, 2),
    "matmul_64": (8192, 2, 768, 1, 128, 2),
    "conv_4x16x16": (4096, 1, 11, 0, 36, 1),
    "double_matmul": (8192, 3, 116, 4, 1016, 2),
    "logistic_1024x30": (8192, 3, 40, 16, 24, 8),
    "mlp": (8192, 5, 56, 2, 272, 1),
    "lola": (8192, 5, 46, 2, 180, 1),
    "lenet": (16384, 7, 60, 3, 233, 1),
    "dot_8": (4096, 1, 3, 1, 0, 2),
    "dot_4096": (4096, 1, 11, 1, 0, 4),
    "distance_1000": (4096, 1, 10, 1, 0, 2),
    "linear_polynomial": (4096, 1, 0, 1, 0, 4),
    "quadratic_polynomial": (4096, 2, 0, 2, 0, 5),
    "box_blur_64": (4096, 1, 10, 0, 34, 2),
    "gx_kernel_64": (4096, 1, 10, 0, 24, 2),
    "sum_unrolled": (4096, 0, 5, 0, 0, 1),
    "sum_shuffled": (4096, 0, 5, 0, 0, 1),
    "sum_without_first": (4096, 1, 5, 0, 1, 1),
    "sum_with_one_twice": (4096, 1, 5, 0, 1, 1),
    "product_unrolled": (8192, 3, 3, 3, 0, 1),
    "rotations_all": (4096, 1, 4, 1, 0, 2),
    "rotations_without_zero": (4096, 1, 4, 1, 0, 2),
    "rotations_with_one_twice": (4096, 1, 6, 1, 0, 2),
    "weight_argument": (4096, 1, 5, 0, 9, 1),
    "scalar_argument": (2048, 1, 0, 0, 1, 1),
    "running_total": (4096, 1, 10, 0, 25, 1),
    "every_other": (4096, 2, 5, 1, 3, 1),
    "loop_matvec": (4096, 1, 14, 0, 64, 1),
}


# On SEAL, and then on Lattigo if that differs.
SEARCHED = {
    "matvec_128x128": [(4096, 1, 8, 0, 8, 1)],
    "matvec_512x784": [(4096, 1, 28, 0, 208, 2)],
    "matmul_16x17x19": [(4096, 1, 14, 1, 0, 4)],
    "matmul_64": [(8192, 2, 70, 8, 60, 4)],
    "conv_4x16x16": [(4096, 1, 8, 0, 18, 1), (4096, 1, 9, 0, 21, 1)],
    "double_matmul": [(8192, 3, 60, 4, 512, 2)],
    "logistic_1024x30": [(8192, 3, 2, 2, 10, 8)],
    "mlp": [(8192, 5, 31, 2, 48, 1), (8192, 5, 31, 2, 44, 1)],
    "lola": [(8192, 5, 39, 2, 116, 1), (8192, 5, 37, 2, 99, 1)],
    "lenet": [(16384, 7, 48, 3, 161, 1)],
    "dot_8": [(4096, 1, 3, 1, 0, 2)],
    "dot_4096": [(4096, 1, 11, 1, 0, 4)],
    "distance_1000": [(4096, 1, 10, 1, 0, 2)],
    "linear_polynomial": [(4096, 1, 0, 1, 0, 4)],
    "quadratic_polynomial": [(4096, 2, 0, 2, 0, 5)],
    "box_blur_64": [(4096, 1, 8, 0, 34, 2)],
    "gx_kernel_64": [(4096, 1, 6, 0, 22, 2), (8192, 0, 5, 0, 0, 1)],
    "sum_unrolled": [(4096, 0, 5, 0, 0, 1), (2048, 0, 5, 0, 0, 1)],
    "sum_shuffled": [(4096, 0, 5, 0, 0, 1), (2048, 0, 5, 0, 0, 1)],
    "sum_without_first": [(4096, 1, 5, 0, 1, 1)],
    "sum_with_one_twice": [(4096, 1, 5, 0, 1, 1)],
    "product_unrolled": [(8192, 3, 3, 3, 0, 1)],
    "rotations_all": [(4096, 1, 4, 1, 0, 2)],
    "rotations_without_zero": [(4096, 1, 4, 1, 0, 2)],
    "rotations_with_one_twice": [(4096, 1, 6, 1, 0, 2)],
    "weight_argument": [(4096, 1, 4, 0, 2, 1), (4096, 1, 4, 0, 3, 1)],
    "scalar_argument": [(2048, 1, 0, 0, 1, 1)],
    "running_total": [(4096, 1, 6, 0, 1, 1)],
    "every_other": [(4096, 2, 5, 1, 2, 1)],
    "loop_matvec": [(4096, 1, 6, 0, 2, 1), (4096, 1, 6, 0, 3, 1)],
}
MOST_ROTATIONS_ON_SEAL = {"matvec_128x128": 10, "matvec_512x784": 28, "mlp": 40, "matmul_64": 100}


@pytest.mark.parametrize("name", CASES)
def test_the_workload_is_right_and_takes_its_pinned_counts(backend, name):
    case = CASES[name]()
    program = build(case, backend=backend)
    assert faults(case, program, backend) == []
    assert tuple(program.stats[key] for key in PINNED) == SEARCHED[name][0 if backend == "seal" else -1]
    if backend == "seal" and name in MOST_ROTATIONS_ON_SEAL:
        assert program.stats["rotations"] <= MOST_ROTATIONS_ON_SEAL[name]
        assert program.stats["input_ciphertexts"] <= 2 * len(case.arguments)


@pytest.mark.parametrize("name", CASES)
def test_the_baseline_is_right_and_takes_its_pinned_counts(name):
    case = CASES[name]()
    program = build(case, layouts="propagate")
    assert faults(case, program, "seal") == []
    assert tuple(program.stats[key] for key in PINNED) == BASELINE[name]
