"""A Python programmer's first C++ gets one hint, and the right one."""

import pytest
import torch

from actlab.common.errors import BuildError
from actlab.notebook.magic import build_cell

HEAD = "__global__ void k(const float* x, float* y, int n) {\n  "
HOST = "\nTensor f(Tensor x) {\n  k[blocks_for(4, 2), 2](nullptr, nullptr, 0);\n  return x;\n}\n"


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        (HEAD + "# square it\n}", "a comment starts with //"),
        (HEAD + "y[0] = 1;  # one\n}", "a comment starts with //"),
        ("__global__ void k(x, y, n) {}", "Each parameter needs a type"),
        ("__global__ void k(float x, float* y) {\n  y[0] = x[0];\n}", "float* x, not as float x"),
        (HEAD + "x[n] = 1;\n}", "cannot be written"),
        (HEAD + "float4 v = *reinterpret_cast<float4*>(x);\n}", "stays const"),
        (HEAD + "float4 v = reinterpret_cast<const float4*>(x);\n}", "Put a * before it"),
        (HEAD + "y[0] = sigmoid(x[0]);\n}", "1 / (1 + expf(-x))"),
        (HEAD + "float a[4], b[2], d[4];\n  actlab::mma(d, a, b);\n}", '#include "mma.cuh"'),
    ],
    ids=lambda text: text[-24:],
)
def test_the_hint(source, hint, without_gpu):
    with pytest.raises(BuildError) as raised:
        build_cell(source)
    _error, _line, said, _log = str(raised.value).splitlines()
    assert hint in said


def test_a_launch_written_as_in_python_is_refused():
    with pytest.raises(BuildError, match=r"written k<<<blocks, threads>>>\(...\)\n  cell, line 5:  k\[blocks_for"):
        build_cell(HEAD + "}" + HOST + 'ACTLAB_OPERATOR(f, "(Tensor x) -> Tensor")')


def test_two_indices_are_refused():
    with pytest.raises(BuildError, match=r"as in x\[row \* width \+ column\]\n  cell, line 3:  y\[0\] = x\[n, 1\]"):
        build_cell(HEAD + "y[0] = x[n, 1];\n}")


def test_other_commas_in_brackets_build(without_gpu):
    body = "auto [a, b] = make_int2(1, 2);\n  y[0] = [x, n] { return x[min(n, 1)]; }() + a + b;  // x[i, j]\n}"
    y = torch.zeros(1)
    build_cell(HEAD + body)["k"][1, 1](torch.tensor([0.0, 4.0]), y, 2)
    assert y.item() == 7
