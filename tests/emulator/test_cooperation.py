from pathlib import Path

import pytest
import torch

from actlab.compiler.project import of_source
from actlab.compiler.source import Source
from actlab.operators.library import library_for
from fork_server import forked_python
from support import ROOT, environment


@pytest.fixture(params=[False, True], ids=["unchecked", "checked"])
def ops(request):
    source = Source.from_file(Path(__file__).with_name("cooperation.cu"), [ROOT / "kernels"])
    return library_for(of_source(source), checked=request.param)


def test_a_shared_tile_in_a_three_dimensional_grid(ops, device):
    x = torch.randn(3, 24, 24, device=device)
    assert torch.equal(ops.transpose(x), x.mT)


def test_dynamic_shared_memory_and_threads_that_leave_early(ops, device):
    x = torch.randn(1000, device=device)
    assert torch.equal(ops.reverse(x), x.flip(0))


def test_a_sum_by_shuffles_and_atomics(ops, device):
    x = torch.randint(-9, 9, (1001,), device=device).float()
    assert ops.total(x).item() == x.sum().item()


def test_shuffles_and_votes(ops, device):
    x, i = torch.randn(64, device=device), torch.arange(64, device=device)
    wanted = [
        x[i // 32 * 32 + 3],
        x[torch.where(i % 8 >= 2, i - 2, i)],
        x[i ^ 5],
        (x > 0).view(2, 32).sum(1).repeat_interleave(32),
        (x > 0).sum().expand(64),
        x[torch.where(i % 16 < 15, i + 1, i)] * (i % 32 < 16),
    ]
    assert torch.equal(ops.exchange(x).view(6, 64), torch.stack([row.float() for row in wanted]))


def test_a_launchs_arguments_are_evaluated_once(ops, device):
    assert ops.arguments_once(torch.zeros(6, device=device)).tolist() == [7] * 6


FIRST_LAUNCH = """
import torch
from actlab.compiler.project import of_source
from actlab.compiler.source import Source
from actlab.operators.library import library_for
from actlab.course.location import PACKAGED

text = '''#include "detail/registration.cuh"
#include "mma.cuh"
__global__ void together_kernel(float* y) {
  float a[4] = {1, 1, 1, 1}, b[2] = {1, 1}, d[4] = {};
  actlab::mma(d, a, b);
  atomicAdd(y, __shfl_xor_sync(~0u, d[0], 1));
}
Tensor together(Tensor y) {
  together_kernel<<<1, 32>>>(y.mutable_data_ptr<float>());
  return output_like(y);
}
ACTLAB_OPERATOR(together, "(Tensor(a!) y) -> Tensor")
'''
y = torch.zeros(1)
library_for(of_source(Source.from_text("cell", text, [PACKAGED / "kernels"])), checked=False).together(y)
print(y.item())
"""


def test_the_first_launch_of_a_process_may_cooperate_without_checks():
    # In this process an earlier checked launch would have left room for the record that an unchecked one lacks.
    done = forked_python(FIRST_LAUNCH, environment())
    assert (done.returncode, done.stdout) == (0, "256.0\n"), done.stderr
