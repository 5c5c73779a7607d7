"""What nvcc and NVIDIA's tools say of the kernels."""

import re
import shutil
import subprocess
import sys

import pytest

from actlab.compiler import nvcc
from actlab.compiler.source import Source
from actlab.notebook import ptx
from support import ROOT, environment


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("path", sorted((ROOT / "kernels").glob("*.cu")), ids=lambda path: path.name)
def test_compiles_for_the_oldest_and_the_measured_architecture(path):
    source = Source.from_file(path)
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (75, 90)]
    product = nvcc.compile_only(source, ["-c", *targets])
    assert b"_kernel" in product.read_bytes()


@pytest.mark.nvcc
def test_the_float4_kernel_loads_and_stores_128_bits():
    assert re.search(r"ld\.global\S*\.v4\.", ptx("swish", "swish_float4_kernel").text)
    assert re.search(r"st\.global\S*\.v4\.", ptx("swish", "swish_float4_kernel").text)
    assert ".v4." not in ptx("swish", "swish_naive_kernel").text


@pytest.mark.gpu
def test_compute_sanitizer_is_clean():
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    # Without PyTorch's caching allocator, each tensor is an allocation whose ends the tool knows.
    command = ["compute-sanitizer", "--error-exitcode=9", sys.executable, ROOT / "tests/kernels/odd_sizes_and_views.py"]
    variables = environment(PYTORCH_NO_CUDA_MEMORY_CACHING=1)
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ERROR SUMMARY: 0 errors" in done.stdout
    assert "every operator ran" in done.stdout
