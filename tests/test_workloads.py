"""The benchmark workloads. Their counts are pinned, so that a slowdown fails without a clock."""

import pytest
from check import build, faults
from workloads import TENSORS

PINNED = ("ring_degree", "depth", "rotations", "relinearizations", "pt_multiplies", "input_ciphertexts")
COUNTS = {
    "matvec_128x128": (4096, 1, 22, 0, 128, 1),
    "matvec_512x784": (4096, 1, 47, 0, 512, 1),
    "matmul_16x17x19": (8192, 2, 43, 1, 34, 2),
    "matmul_64": (8192, 2, 768, 1, 128, 2),
    "conv_4x16x16": (4096, 1, 11, 0, 36, 1),
    "double_matmul": (8192, 3, 116, 4, 1016, 2),
    "logistic_1024x30": (8192, 3, 40, 16, 24, 8),
    "mlp": (8192, 5, 56, 2, 272, 1),
    "lola": (8192, 5, 46, 2, 180, 1),
    "lenet": (16384, 7, 61, 3, 233, 1),
}


@pytest.mark.parametrize("name", TENSORS)
def test_the_workload_is_right_and_takes_its_pinned_counts(backend, name):
    case = TENSORS[name]()
    program = build(case, backend=backend, layouts="propagate")
    assert faults(case, program, backend) == []
    assert tuple(program.stats[key] for key in PINNED) == COUNTS[name]
