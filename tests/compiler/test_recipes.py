"""A build leaves the process alone, and is decided by what the source is and not by what it mentions."""

import os
import threading

import pytest
import torch
from torch.utils import cpp_extension

import actlab
from actlab.common.errors import BuildError, UnsupportedError
from actlab.compiler.project import Kind, of_source
from actlab.compiler.source import Source
from actlab.notebook.magic import build_cell
from support import ROOT, python, scaling_source, write_scaling_file


def test_another_thread_sees_no_change_and_loses_no_write(tmp_path, monkeypatch, without_gpu):
    def snapshot():
        variables = {name: value for name, value in os.environ.items() if name != "WRITTEN_MEANWHILE"}
        return variables, id(os.environ), os.path.abspath, dict(vars(cpp_extension))

    monkeypatch.setenv("WRITTEN_MEANWHILE", "0")
    before, seen, done = snapshot(), [], threading.Event()

    def meanwhile():
        while not done.wait(0.01):
            seen.append(snapshot() == before and os.environ["WRITTEN_MEANWHILE"] == str(len(seen)))
            os.environ["WRITTEN_MEANWHILE"] = str(len(seen))

    other = threading.Thread(target=meanwhile)
    other.start()
    try:
        actlab.load(write_scaling_file(tmp_path / "mine.cu", f"/* {tmp_path} */ 2.0f"))
    finally:
        done.set()
        other.join()
    assert seen and all(seen) and os.environ["WRITTEN_MEANWHILE"] == str(len(seen))


def test_comments_strings_and_dead_branches_decide_nothing(without_gpu):
    mentions = """// Unlike #include <torch/extension.h>, this needs no PYBIND11_MODULE, and no <mma.h>.
const char* note = "#include <ATen/ATen.h> PYBIND11_MODULE(a, m) { m.def(\\"(\\"); }";
#if 0
#include <torch/extension.h>
PYBIND11_MODULE(a, m) { m.def("not (a schema", &f); }
#endif
"""
    scale = build_cell(mentions + scaling_source())["scale"]
    assert scale(torch.ones(2)).tolist() == [2, 2] and scale.extension.project.kind is Kind.STABLE


@pytest.mark.parametrize(
    "line",
    [
        "#include <ATen/ATen.h>",
        '# include "ATen/ATen.h"',
        "#define H <ATen/ATen.h>\n#include H",
        "#define h 32\n#include<ATen/ATen.h> // of 32 rows",
        'auto text = R"(\n#include <mma.h>\n)";\n#include <ATen/ATen.h>',
    ],
)
def test_a_header_counts_however_it_is_included(line, monkeypatch):
    monkeypatch.setenv("CPATH", os.pathsep.join(cpp_extension.include_paths()))  # as conda's compiler finds them
    assert of_source(Source.from_text("a.cu", f"#if VERSION < 2\n#error old\n#endif\n{line}")).headers == {
        "ATen/ATen.h"
    }


def test_headers_keep_their_names_where_the_compiler_finds_them_by_itself(monkeypatch):
    monkeypatch.setenv("CPATH", os.pathsep.join(cpp_extension.include_paths()))
    project = of_source(Source.from_text("found.cu", "#include <torch/csrc/stable/tensor.h>"))
    assert project.headers == {"torch/csrc/stable/tensor.h"} and project.kind is Kind.STABLE


@pytest.mark.parametrize(
    "source", ['#error "the emulator lacks nothing"', '#include "custom.h"', "int n = cudaMemcpy(1);"]
)
def test_a_mistake_that_sounds_like_a_missing_feature_is_a_mistake(source, without_gpu):
    with pytest.raises(BuildError) as caught:
        build_cell(source)
    assert not isinstance(caught.value, UnsupportedError) and "cell, line 2" in str(caught.value)


@pytest.mark.gpu
def test_a_kernel_file_builds_with_plain_cpp_extension(tmp_path):
    code = f"""
import sys, torch
from torch.utils.cpp_extension import load
load("plain", [{str(ROOT / "kernels/swish.cu")!r}], extra_cuda_cflags=["-DUSE_CUDA"], is_python_module=False)
print(f"{{torch.ops.my_kernels.swish(-torch.ones(1).cuda()).item():.5f}}", "actlab" in sys.modules)
"""
    done = python("-c", code, TORCH_EXTENSIONS_DIR=tmp_path)
    assert done.stdout == "-0.26894 False\n", done.stderr
