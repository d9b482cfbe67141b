"""Shapes at which a CPU kernel changes its method, against the float64 reference."""

import os
import subprocess
import sys

import pytest
import torch
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler
from support import assert_right

pytestmark = pytest.mark.kernels

CALLS = [
    # Rows that end with a step that overlaps, if the result is not streamed.
    "batch_norm(T[3,50,29,31], float32[50], float32[50], float32[50], float32[50])",
    "mul(T[2,700,2047].narrow(2,1,77), T[700,1])",
    "gated_residual(T[3,70,333], T[3,70,333], T[3,333])",
    # Narrow planes, which go as one row.
    "interpolate(T[3,30,21,3], scale_factor=2.0, mode='nearest')",
    "interpolate(T[2,40,9,14], scale_factor=0.5, mode='bilinear')",
    "pad(T[5,16,40,5], [2,1,1,2], 'reflect')",
    "max_pool(T[4,20,13,7], [2,2], [2,2])",
    # Bordered tiles, and batches of heads that share tables.
    "pad(T[2,3,301,137], [1,2,2,1], 'reflect')",
    "rope(T[2,6,301,72], float32[301,72], float32[301,72])",
    "rope(T[2,31,24,77], float32[31,1,40], float32[31,1,40], True)",
    "linear_attention(T[3,32,601], T[3,32,515], T[3,32,515])",
    # Heads deeper than one block of a tile's product.
    "scaled_dot_product_attention(T[1,2,1100], T[1,3,1100], T[1,3,1100])",
    "gated_delta_rule(T[1,9,1,1100], T[1,9,1,1100], T[1,9,1,3], T[1,9,1], T[1,9,1])",
    # Many short rows for each sum, and few long ones.
    "index_select(T[9,3,85], 1, int64[700])",
    "index_select(T[9,700,53], 1, int64[1100])",
    "index_select(T[9,300,191], 1, int64[200])",
    "embedding(int64[90], T[5,9001])",
    # Rows summed abreast: some left over, with tails, apart, and in uneven segments.
    "sum(T[135,1029], -1)",
    "mean(T[3,7,600].narrow(1,1,5).narrow(2,3,523), -1)",
    "vector_norm(T[3,70001], 2, -1)",
    "vector_norm(T[9,3,515], 1, [0,2])",
    "square_sum(T[300,1001])",
    "foreach_norm([T[200003], T[3], T[0], T[515], T[515], T[515], T[515], T[70000]])",
    # Triangles whose edge enters and leaves the matrix.
    "tril(T[3,310,77], -100)",
    "triu(T[2,130,700].narrow(2,1,333), 250)",
    "triu(T[200,64], -70)",
    # Small planes: with tails, in several blocks of samples, and in whole cache lines.
    "batch_norm_training(T[70,17,9,11], T[17], T[17])",
    "batch_norm_training(T[3,16,32,32], T[16], T[16])",
    "batch_norm(T[9,130,8,8], T[130], T[130], T[130], T[130])",
    "batch_norm(T[9,130,19], float32[130], float32[130])",
    "complex(T[300,257], T[300,257])",
    "trace(T[2050,2049])",
    "nll_loss(T[2100,9], int64[2100])",
]
DTYPES = [torch.bfloat16, torch.float32]


def check(text, dtype, set_threads):
    case = Call(text).case(dtype, {})
    arguments = Sampler().arguments(SPECS[case.name], case)
    for direction in DIRECTIONS:
        set_threads(1)
        problem, expected = assert_right(case, arguments, direction)
        set_threads(5)
        found = problem and problem.prepare(FUNCTIONS[case.name])()
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("text", CALLS)
def test_streamed(text, dtype, threads):
    check(text, dtype, threads)


def test_in_the_cache():
    settings = {"EAVES_CACHE_BYTES": str(1 << 30), "OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, __file__], env=os.environ | settings, check=True)


@pytest.mark.parametrize("text", ["mul(T[4100,2051], T[2051])", "rms_norm(T[8300,1024], T[1024])"])
def test_long_shares_whose_ends_any_thread_may_take(text, threads):
    case = Call(text).case(torch.bfloat16, {})
    arguments = Sampler().arguments(SPECS[case.name], case)
    threads(2)
    problem, expected = assert_right(case, arguments, "forward")
    threads(1)
    assert torch.equal(problem.prepare(FUNCTIONS[case.name])()[0], expected[0])


if __name__ == "__main__":
    for call in CALLS:
        for kind in DTYPES:
            check(call, kind, torch.set_num_threads)
