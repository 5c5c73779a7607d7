"""The lessons and the kernels' tests, on a GPU that passes for a T4, or for a small RTX card."""

import os
import re

import pytest
import torch

from lessons import LESSONS
from support import ROOT, environment, python

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
T4, SMALL_RTX = "75 14", "89 3.5"
each_card = pytest.mark.parametrize("card", [T4, SMALL_RTX])
KERNEL_TESTS = [
    *sorted(ROOT.glob("tests/kernels/test_*.py")),
    *(ROOT / f"tests/operators/test_{name}.py" for name in ("tensor_cores", "norm_and_loss", "forms")),
]

WHAT_IT_IS = '''
import torch
from actlab.notebook.magic import build_cell

KERNEL = """__global__ void note(int* y) {
#ifdef __CUDA_ARCH__
  *y = __CUDA_ARCH__;
#endif
}
"""
HOST = """#include "detail/allowance.cuh"
Tensor facts(Tensor y) {
  note<<<1, 1, 0, current_stream(y)>>>(elements<int>(y));
  const auto given = actlab::allowance_for(note);
  cudaMemcpy(elements<int>(y) + 1, &given, sizeof given, cudaMemcpyHostToDevice);
  return y;
}
ACTLAB_OPERATOR(facts, "(Tensor y) -> Tensor")
"""
y = torch.zeros(4, dtype=torch.int32, device="cuda")
build_cell(KERNEL + HOST)["facts"](y)
build_cell(KERNEL)["note"][1, 1](y[3:])
print(*y.tolist(), *torch.cuda.get_device_capability())
try:
    torch.empty(torch.cuda.mem_get_info()[0] + (1 << 26), dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print(torch.cuda.mem_get_info()[1] / 2**30)
'''


def pretending(card):
    if torch.cuda.get_device_capability() < divmod(int(card[:2]), 10):
        pytest.skip("needs a newer card than that")
    paths = [str(ROOT / "tests/other_cards/pretend"), environment()["PYTHONPATH"]]
    return {"PRETEND_CARD": card, "PYTHONPATH": os.pathsep.join(paths)}


def assert_passes(card, *arguments):
    options = ["-n0", "-q", "--tb=short", "-pno:cacheprovider"]
    done = python("-m", "pytest", *options, *arguments, cwd=ROOT, **pretending(card))
    assert done.returncode == 0 and re.search(r"\d+ passed", done.stdout), done.stdout[-6000:] + done.stderr


@pytest.mark.parametrize(("card", "facts"), [(T4, "750 65536 1 750 7 5 13.5"), (SMALL_RTX, "890 101376 1 890 8 9 3.0")])
def test_the_gpu_passes_for_that_card(card, facts):
    done = python("-c", WHAT_IT_IS, **pretending(card))
    assert done.stdout.split() == facts.split(), done.stderr


@each_card
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson(lesson, card):
    assert_passes(card, "--nbval", lesson)


@each_card
@pytest.mark.parametrize("file", KERNEL_TESTS, ids=lambda path: path.stem)
def test_the_kernels(file, card):
    assert_passes(card, "--slow", "-m", "gpu", file)
