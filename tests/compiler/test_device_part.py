import pytest

from actlab.compiler.classic.device_part import device_part

SOURCE = """#include <torch/extension.h>
__device__ float twice(float x) { return 2 * x; }
template <typename T> __global__ void scale(T* x) { x[0] = twice(x[0]); }
torch::Tensor run(torch::Tensor x) { scale<<<1, 1>>>(x.data_ptr<float>()); return x; }
"""


def test_pytorch_is_left_out_and_the_templates_in_use_are_kept():
    part = device_part(SOURCE, ["void scale<float>(float*)", "run(at::Tensor)"])
    assert "torch" not in part and "x[0] = twice(x[0]);" in part and "(void*)scale<float>" in part


def test_host_code_that_calls_a_device_function_must_go_to_nvcc():
    assert device_part(SOURCE.replace("return x;", "return x * twice(1);"), []) is None


def test_the_16_bit_headers_come_only_with_their_types():
    assert "cuda_fp16.h" not in device_part(SOURCE, ["void scale<float>(float*)"])
    assert "cuda_fp16.h" in device_part(SOURCE, ["void scale<__half>(__half*)"])
    assert "cuda_bf16.h" in device_part(SOURCE.replace("2 * x", "__bfloat162float(x)"), [])


@pytest.mark.parametrize("statement", ["__syncthreads();", "__shared__ float s[2];", "plain<<<1, 1>>>();"])
def test_what_only_nvcc_refuses_in_host_code_needs_the_whole_source(statement):
    source = f"void plain() {{}}\n{SOURCE}"
    assert device_part(source, []) and device_part(source.replace("return x;", f"{statement} return x;"), []) is None
