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
        (HEAD + "return x[0];\n}", "returns nothing: store the result"),
        (HEAD + "i = threadIdx.x;\n}", "as in int i = 0;"),
        (HEAD + "for (i = 0; i < n; ++i) y[i] = 0;\n}", "as in int i = 0;"),
        (HEAD + "y[0] = torch.exp(x[0]);\n}", "CUDA has expf"),
        (HEAD + "y[0] = math.sqrt(x[0]);\n}", "cannot call Python's modules"),
        (HEAD + "y[0] = len(x);\n}", "does not know its length"),
        (HEAD + "y[0] = x.shape[0];\n}", "does not know its length"),
        (HEAD + "for i in range(n) { y[i] = 0; }\n}", "for (int i = 0; i < n; ++i)"),
        (HEAD + "y[0] = x[0] if x[0] > 0 else 0;\n}", "c ? a : b"),
        (HEAD + "bool flag = True;\n}", "true, false and nullptr"),
        (HEAD + "for (j in range(n)) y[j] = 0;\n}", "for (int i = 0; i < n; ++i)"),
        (HEAD + "y[0] = where(n > 0, 1, 0);\n}", "c ? a : b"),
        (HEAD + "y[0] = sum(x);\n}", "add them up in a loop"),
        (HEAD + "y[0] = x[0].exp();\n}", "has no methods"),
        (HEAD + "y[0] = -inf;\n}", "INFINITY"),
        (HEAD + "printf('hi %d', n);\n}", "double quotes"),
        (HEAD + "y[0] = x[0] % 2;\n}", "fmodf"),
        (HEAD + "print(n);\n}", "write printf("),
        (HEAD + 'y[0] = -float("inf");\n}', "INFINITY"),
    ],
    ids=lambda text: text[-24:],
)
def test_the_hint(source, hint, without_gpu):
    with pytest.raises(BuildError) as raised:
        build_cell(source)
    _error, _line, said, _log = str(raised.value).splitlines()
    assert hint in said


@pytest.mark.parametrize(
    ("source", "words", "line"),
    [
        ("__global__ float f(const float* x) { return x[0]; }", "Write __global__ void f, and store each result", 2),
        ("__global__ void f(Tensor x, Tensor y) {}", "cannot take a Tensor. Write float* x", 2),
        ("__global__ void f(int n,\n const torch::Tensor& a) {}", "cannot take a Tensor. Write float* a", 3),
        (HEAD + "y[0]\u00a0= 1;\n}", "column 7 holds U+00A0, a no-break space", 3),
        (
            HEAD + "float a\u200b = 1;\n  y[0] = a;\n}",
            "U+200B, a zero width space, as pasted text often does: delete it",
            3,
        ),
        (HEAD + "printf(\u201chi\u201d);\n}", "type a straight quote in its place", 3),
        (HEAD + "y[0] = \u22121;\n}", "a minus sign, as pasted text often does: type - in", 3),
        (HEAD + "y[0] = (-1 < x[0] <= 1) ? 1 : 0;\n}", "write -1 < x[0] && x[0] <= 1", 3),
        (HEAD + "}\nk[1, 32](x, x, 10)", "Python, which needs a cell of its own", 4),
        (HEAD + "int half = n // 2;\n  y[0] = half;\n}", "has a //, which starts a comment", 3),
    ],
)
def test_a_slip_is_named_at_its_line(source, words, line, without_gpu):
    with pytest.raises(BuildError) as raised:
        build_cell(source)
    assert words in str(raised.value) and f"cell, line {line}:" in str(raised.value)


def test_a_launch_written_as_in_python_is_refused():
    with pytest.raises(BuildError, match=r"written k<<<blocks, threads>>>\(...\)\n  cell, line 5:  k\[blocks_for"):
        build_cell(HEAD + "}" + HOST + 'ACTLAB_OPERATOR(f, "(Tensor x) -> Tensor")')


def test_two_indices_are_refused():
    with pytest.raises(BuildError, match=r"as in x\[row \* width \+ column\]\n  cell, line 3:  y\[0\] = x\[n, 1\]"):
        build_cell(HEAD + "y[0] = x[n, 1];\n}")


def test_other_commas_in_brackets_build(without_gpu):
    body = (
        "auto [a, b] = make_int2(1, 2);\n  y[0] = [x, n] { return x[min(n, 1)]; }() + a + b;  // x[i, j]\u00a0\u201c\n}"
    )
    y = torch.zeros(1)
    build_cell(HEAD + body)["k"][1, 1](torch.tensor([0.0, 4.0]), y, 2)
    assert y.item() == 7
