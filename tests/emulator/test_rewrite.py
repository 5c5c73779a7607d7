import pytest
import torch

import actlab
from actlab.emulator.rewrite import rewrite
from actlab.notebook.magic import build_cell
from support import scaling_source


@pytest.mark.parametrize(
    ("before", "kernel", "configuration"),
    [
        ("", "k", "1, 2"),
        ("if (n < 4) ", "k<1>", "a, b"),
        ("else ", "::outer::inner::k<float, std::pair<int, int>, (2 > 1)>", "(n + 255) >> 8, 256"),
        ("x = y > 1;\n", "(*table[i])", "dim3(1, 2), size<int>, 0, stream"),
        ("#define GO(T) ", "k_##T", "1, 2"),
    ],
)
def test_a_launch_becomes_a_call(before, kernel, configuration):
    spaced = f"{configuration} " if configuration.endswith(">") else configuration
    text = rewrite(f"{before}{kernel}<<<{spaced}>>>(p, q);")
    assert text.startswith(f"{before}::emulator::launcher(")
    assert f"{{ {kernel}(emulator_arguments...); }}" in text
    assert text.endswith(f"{spaced})(p, q);")


@pytest.mark.parametrize(
    "text",
    [
        "// k<<<1, 1>>>(x);",
        "/* k<<<1,\n1>>>(x); __shared__ int a; */",
        'puts("k<<<1, 1>>>(x) \\" is_cuda()");',
        'auto s = R"x(a" k<<<1, 1>>>(x) )x";',
        "char quote = '\"'; // k<<<1, 1>>>(x) \"",
        "friend auto operator<<<T>(A a, B<C<D<T>>> b);",
    ],
)
def test_what_is_no_launch_is_left_alone(text):
    assert rewrite(text) == text


def test_every_kind_of_loop_means_the_same_in_a_checked_build(without_gpu):
    functions = """
#define printf(...)
#define SWAP(a, b) do { int c = a; a = b; b = c; } while (0)
constexpr int factorial(int n) { int p = 1; for (; n > 1; --n) p *= n; return p; }
static_assert(factorial(4) == 24);
__device__ int first_even(int n) { while (true) { if (n % 2 == 0) return n; ++n; } }
__device__ int root(int n) { for (int i = 0;;) if (++i * i >= n) return i; }
__device__ int odd(int n) { do { if (n % 2) return n; ++n; } while (true); }
__device__ int fifth(int n) { while (1) if (++n % 5 == 0) return n; }
__device__ int nested(int n) { do do ++n; while (n % 3); while (n % 2); { ++n; } while (++n < 9); return n; }
#define BEGIN do {
#define END } while (0)
__device__ int mixed() {
  int a = 1, b = 2, sum = 0, list[] = {1, 2, 3};
  SWAP(a, b);
  if (a) BEGIN ++sum; END; else --sum;
  if (!a) while (a) ++a; else --sum;
  for (int one : list) sum += one;
  for (int i = 0, j = [] { return 3; }(); i < j; ++i, --j) sum += 10;
  while (int left = 3 - a) a += left;
  again:
  if (++b < 4) goto again; else printf("never shown");
  return sum + a + b + first_even(7) + root(16) + odd(2) + fifth(1) + nested(0);
}
"""
    scale = build_cell(functions + scaling_source("mixed()"))["scale"]
    assert scale(torch.ones(1)).item() == 26 + 3 + 4 + 8 + 4 + 3 + 5 + 9


def test_line_numbers_are_kept():
    text = 'k<int,\n 2>\n<<<1,\n2>>>\n(x);\n__shared__ float\n a[2];\nasm(\n"x");\nmarker'
    assert rewrite(text).splitlines().index("marker") == text.splitlines().index("marker")


def test_a_launch_inside_a_macro_keeps_its_continuations():
    lines = rewrite("#define GO \\\n k \\\n <<<1, \\\n 2>>>(x)").splitlines()
    assert [line.endswith("\\") for line in lines] == [True, True, True, False]


def test_a_header_and_its_cell_may_each_declare_shared_memory_outside_a_function(tmp_path, without_gpu):
    (tmp_path / "staging.cuh").write_text("#pragma once\n__shared__ float first[2];\n")
    kernel = "__global__ void k(float* y) { first[0] = 1, second[0] = 2; *y = first[0] + second[0]; }"
    (tmp_path / "mine.cu").write_text(f'#include "staging.cuh"\n__shared__ float second[2];\n{kernel}\n')
    actlab.load(tmp_path / "mine.cu").k[1, 1](y := torch.zeros(1))
    assert y.item() == 3
