"""A cell or file with only device code: its kernels are launched from Python."""

import copy
import math
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import actlab
from actlab.common.errors import BuildError, KernelError
from actlab.compiler import nvrtc, parameters, toolchain
from actlab.compiler.declarations import kernels_in
from actlab.compiler.project import Target, of_source
from actlab.compiler.source import Source
from actlab.notebook import exercise, ptx
from actlab.notebook.magic import build_cell
from releases import RELEASES, course_of
from support import scaling_source

CELL = """#include <cmath>
#include <iostream>
// Tensor, <<< and __global__ void in_a_comment(int n) {} decide nothing.
__global__ void scale(const float* __restrict__ x, float* y, int64_t n, float by) {
  const int64_t i = thread_index();
  if (i < n) y[i] = by * x[i];
}
__global__ void unguarded(const float* x, float* y) { y[thread_index()] = 2 * x[thread_index()]; }
#define COPY(name, T) __global__ void name(const T* from, T* to, T plus) { to[0] = from[0], to[1] = plus; }
COPY(of_float16, __half) COPY(of_bfloat16, __nv_bfloat16) COPY(of_float64, double) COPY(of_bool, bool)
COPY(of_int8, int8_t) COPY(of_uint8, unsigned char) COPY(of_int16, short) COPY(of_int32, int) COPY(of_int64, long long)
namespace mine {
__launch_bounds__(64) __global__ void where(int out[], const float* unused, unsigned) {
  extern __shared__ int seen[];
  const int own = threadIdx.x + blockDim.x * threadIdx.y;
  seen[own] = blockIdx.z + std::abs(-1);
  __syncthreads();
  atomicAdd(out, seen[blockDim.x * blockDim.y - 1 - own] * (unused == nullptr));
}
}
extern "C" __global__ void four(const float4* x, __half2* y) {
  *y = __floats2half2_rn(x->x, x->w) + __float2half2_rn(1);
}
__global__ void greet() { printf("hello from %d, %.2f\\n", threadIdx.x, fminf(M_PI, INFINITY)); }
template <class T> __global__ void generic(T* x) {}
__global__ void twice(float* x) {}
__global__ void twice(int* x) {}
struct Pair { float a, b, c; };
__global__ void by_value(Pair pair) {}
"""


@pytest.fixture(scope="module")
def cell():
    return build_cell(CELL)


def doubling(kernel):
    def double(x):
        x = x.contiguous()
        y = torch.empty_like(x)
        if x.numel():
            kernel[(x.numel() + 63) // 64, 64](*(x, y, x.numel(), 2)[: 2 if kernel.__name__ == "unguarded" else 4])
        return y

    return double


def test_a_launch(cell, device):
    x, y = torch.arange(6.0, device=device), torch.zeros(6, device=device)
    assert cell["scale"][2, 4](x, y, 5, 3) is None
    assert y.tolist() == [0, 3, 6, 9, 12, 0]
    cell["scale"][np.int64(1), 8](x.view(2, 3).T, by=np.float32(0.5), n=np.int32(6), y=y)
    assert torch.equal(y, x / 2)
    assert "in_a_comment" not in cell and repr(cell["scale"]) == "<kernel scale(x, y, n, by) of cell>"


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("float16", 0.1), ("bfloat16", -0.1), ("float64", 1e300), ("bool", True), ("int8", -128), ("uint8", 255)]
    + [("int16", -3), ("int32", 2**31 - 1), ("int64", -(2**63))],
)
def test_every_type_as_a_pointer_and_as_a_number(cell, device, dtype, number):
    wanted = torch.tensor([1, number], dtype=getattr(torch, dtype), device=device)
    got = torch.zeros_like(wanted)
    cell[f"of_{dtype}"][1, 1](wanted, got, number)
    assert torch.equal(got, wanted)


def test_dimensions_shared_memory_vectors_and_no_arguments(cell, device, capsys):
    total, pair = torch.zeros(1, dtype=torch.int32, device=device), torch.zeros(2, dtype=torch.half, device=device)
    cell["where"][(2, 1, 3), (4, 2), 32](total, None, 7)
    cell["four"][1, 1](torch.arange(4.0, device=device), pair)
    cell["greet"][1, 2]()
    assert (total.item(), pair.tolist()) == (2 * 8 * (1 + 2 + 3), [1, 4])
    assert capsys.readouterr().out == "hello from 0, 3.14\nhello from 1, 3.14\n"


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ("scale[1, 4](x.double(), x, 4, 1)", "scale: x (const float*) takes a tensor of float32, got one of float64"),
        ("scale[1, 4](x, x.to('meta'), 4, 1)", "y (float*) takes a strided tensor on cuda or cpu"),
        ("scale[1, 4](x, [0.0], 4, 1)", "y (float*) takes a tensor, got list"),
        ("scale[1, 4](x[::2], x, 2, 1)", "x (const float*) is a view with gaps or repeats (shape (2,), strides (2,))"),
        ("scale[1, 4](x, x[:1].expand(4), 4, 1)", "pass y.contiguous()"),
        ("scale[1, 4](x, x, 4)", "scale(const float* x, float* y, int64_t n, float by) lacks by"),
        ("scale[1, 4](x, x, 4, 1, 1)", "takes 4 arguments, and got 5"),
        ("scale[1, 4](x, x, 4, bye=1)", "has no other parameter bye"),
        ("scale[1, 4](x, x, 4.0, 1)", "n (int64_t) takes a whole number, got 4.0"),
        ("scale[1, 4](x, x, 4, x[0])", "by (float) takes a number, got Tensor: pass its .item()"),
        ("scale[1, 4](x, x, 4, 1e39)", "by (float) cannot hold 1e+39"),
        ("of_int32[1, 1](x.int(), x.int(), 2**31)", "plus (int) holds -2147483648 to 2147483647, and not 2147483648"),
        ("where[1, 1, 4](x.int(), None, -1)", "parameter 3 (unsigned int) holds 0 to"),
        ("scale(x, x, 4, 1)", "launched as scale[blocks, threads](x, y, n, by)"),
        ("scale[4](x, x, 4, 1)", "takes the grid, the block"),
        ("scale[4 / 4, 4](x, x, 4, 1)", "whole number for the grid, got float 1.0. To divide and round up"),
        ("scale[-1, 4](x, x, 4, 1)", "the grid cannot be -1"),
        ("scale[0, 4](x, x, 4, 1)", "at least 1 block"),
        ("scale[1, 2048](x, x, 4, 1)", "1024 threads"),
        ("where[1, 65, 512](x.int(), None, 0)", " 64"),
        ("generic[1, 1](x)", "generic is a template"),
        ("twice[1, 1](x)", "twice is overloaded"),
        ("by_value[1, 1](1)", "pair (Pair) cannot be given from Python"),
    ],
)
def test_a_wrong_launch_says_what_is_wrong(cell, device, launch, message):
    with pytest.raises((TypeError, ValueError, KernelError)) as caught:
        eval(launch, cell | {"x": torch.ones(4, device=device)})
    assert message in str(caught.value) and caught.value._render_traceback_()
    assert doubling(cell["scale"])(torch.ones(1, device=device)).item() == 2


def test_the_emulator_names_the_parameter_and_the_line(cell):
    with pytest.raises(KernelError, match=r"thread 3 read element 3 .* of x, which has 3 elements\n  cell, line 9:"):
        cell["unguarded"][1, 4](torch.ones(3), torch.ones(4))


def test_check_exercise_and_trace_take_a_function_that_launches(cell):
    report = actlab.check(doubling(cell["scale"]), lambda x: 2 * x)
    assert report.ok and {finding.kind for finding in report.findings} == {"no-gradient", "dtype"}
    assert not any("2^31" in text for text in report.not_tried)
    assert exercise(doubling(cell["scale"]), lambda x: 2 * x).solved
    assert actlab.check(doubling(cell["unguarded"]), lambda x: 2 * x).findings[0].kind == "out-of-bounds"
    assert torch.ones(1, device=actlab.device()).item() == 1
    trace = actlab.trace(doubling(cell["unguarded"]), torch.ones(60))
    assert {(one.tensor, one.element) for one in trace.overruns} == {(name, i) for name in "xy" for i in range(60, 64)}
    assert actlab.trace(cell["scale"][1, 4], torch.ones(6), torch.ones(6), 6, 1).unwritten == {"y": [4, 5]}


@pytest.mark.slow
def test_a_loop_that_every_thread_repeats_is_named_at_a_small_size():
    source = "__global__ void scale(const float* x, float* y, int n, float by) {\n"
    kernel = build_cell(source + "for (int i = 0; i < n; ++i) y[i] = by * x[i]; }")["scale"]
    (finding,) = actlab.check(doubling(kernel), lambda x: 2 * x).findings
    assert finding.kind == "repeated-work" and "1024" in finding.input


def test_autograd_notices_a_write_and_compile_steps_around_a_launch(cell, device):
    x = torch.ones(4, device=device, requires_grad=True)
    y = x.exp()
    with torch.no_grad():
        cell["scale"][1, 4](x, y, 4, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    assert torch.compile(doubling(cell["scale"]), backend="eager")(x).tolist() == [2] * 4


@pytest.mark.parametrize("first_line", ["", '#include "elementwise.cuh"\n'])
def test_a_file_gives_kernels_that_pickle(tmp_path, device, first_line):
    source = first_line + "__global__ void fill(int64_t* y, int64_t value) { y[threadIdx.x] = value; }"
    (tmp_path / "mine.cu").write_text(source)
    library, y = actlab.load(tmp_path / "mine.cu"), torch.zeros(2, dtype=torch.long, device=device)
    pickle.loads(pickle.dumps(copy.deepcopy(library.fill)))[1, 2](y, 1 << 40)
    assert y.tolist() == [1 << 40] * 2 and repr(library) == "<kernels of mine.cu: fill>"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k(float* y) {\n  y[0] = oops;\n}", r"oops.*\n  cell, line 3:  y\[0\] = oops;"),
        ("__device__ float f(float x) { x + 1; }\n__global__ void k(float* y) { *y = f(*y); }", "return"),
        ("__global__ void k(float* y) { y[0] = y[0]**2; }", "no operator for powers"),
        ("__device__ float f(float x) { return x; }", "defines no kernel"),
    ],
)
def test_a_build_error(source, message):
    with pytest.raises(BuildError, match=message):
        build_cell(source)


def test_in_a_course_copy_that_was_never_renewed(tmp_path, monkeypatch, without_gpu):
    (tmp_path / "kernels").mkdir()
    for name, text in course_of(RELEASES[0]).items():
        if name.startswith("kernels/"):
            (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    y = torch.zeros(2)
    build_cell("__global__ void k(float* y) { y[thread_index()] = 1; }")["k"][2, 1](y)
    assert y.tolist() == [1, 1]


needs_nvrtc = pytest.mark.skipif(not nvrtc.version(), reason="needs NVRTC")


@needs_nvrtc
def test_both_compilers_give_the_same_parameters(cell):
    extension = cell["scale"].extension
    emulated, (code, names) = (
        extension.built(Target.EMULATOR).members,
        nvrtc.compile_for(extension.project, "sm_90"),
    )
    assert code.startswith(b"\x7fELF") and set(names) == set(emulated)
    for one in kernels_in(extension.project.sources[0].text):
        assert one.obstacle or parameters.parameters(one, names[one.name][1]) == emulated[one.name].parameters


@needs_nvrtc
@pytest.mark.parametrize("header", ["cooperative_groups.h", "cuda/std/cstdint", "cuda_fp8.h", "math_constants.h"])
def test_nvrtc_takes_nvidias_headers_beside_ours(header):
    if not any(Path(folder, header).exists() for folder in nvrtc._header_folders()):
        pytest.skip(f"needs {header}")
    text = (
        f"#include <{header}>\n__global__ void k(int64_t* y, size_t n) {{ *y = min(*y, n) + max(*y, 1L) + INT_MAX; }}"
    )
    assert b".entry _Z1k" in nvrtc.compile_for(of_source(Source.from_text("a.cu", text)), "compute_80")[0]


@needs_nvrtc
def test_a_host_function_in_a_kernel_is_wrong_without_nvcc_too(monkeypatch, without_gpu):
    monkeypatch.setattr(toolchain, "find_nvcc", lambda: None)
    source = "float two() { return 2; }\n__global__ void scale(const float* x, float* y, int64_t n, float) {\n"
    kernel = build_cell(source + "if (thread_index() < n) y[thread_index()] = two() * x[thread_index()]; }")["scale"]
    assert "cell, line 2:  float two()" in exercise(doubling(kernel), lambda x: 2 * x).text


@needs_nvrtc
def test_a_float_beside_an_int_in_max_gets_its_cure(without_gpu):
    source = "__global__ void scale(const float* x, float* y, int n, float) {\nconst int64_t i = thread_index();\n"
    verdict = exercise(doubling(build_cell(source + "if (i < n) y[i] = max(x[i], 0); }")["scale"]), torch.relu)
    assert "argument types are: (const float, int)" in verdict.text and "write 0.0f for 0" in verdict.text


@needs_nvrtc
@pytest.mark.nvcc
def test_ptx_takes_a_kernel_or_an_operator(cell):
    assert ptx(cell["scale"], matching="ld.global").text.startswith("ld.global.nc.f32")
    assert "f64" in ptx(cell["of_float64"]).text and "f64" not in ptx(cell["scale"]).text
    assert "st.global.f32" in ptx(build_cell(scaling_source())["scale"]).text
    with pytest.raises(ValueError, match="has no kernel named 'other': name one of .*scale"):
        ptx(cell["scale"], "other")


@pytest.mark.gpu
def test_on_a_gpu_it_needs_no_nvcc_and_follows_the_stream(monkeypatch):
    monkeypatch.setattr(toolchain, "find_nvcc", lambda: None)
    scale = build_cell(CELL.replace("printf", "(void)") + "// built without nvcc")["scale"]
    x = torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert doubling(scale)(x.fill_(1)).sum().item() == 2000
    with pytest.raises(ValueError, match=r"y \(float\*\) is on cpu, and the first tensor on cuda:0"):
        scale[1, 1](x, x.cpu(), 1, 1)
    other = threading.Thread(target=scale[4, 256], args=(x, x, 1000, 3))
    other.start()
    other.join()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scale[4, 256](x, x, 1000, 2)
    graph.replay()
    assert x.sum().item() == 6000
    largest = actlab.benchmark({"mine": doubling(scale)}, lambda x: 2 * x, sizes=[1 << 16]).largest()
    assert math.isfinite(largest["mine"].median_ms)
