"""Loading, editing and loading again, and what a failed build says."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch

import actlab
from actlab.common.errors import BuildError, UnsupportedError
from actlab.compiler import toolchain
from actlab.notebook.magic import build_cell
from support import ROOT, python, scaling_source, write_scaling_file


def scaled(ops):
    return ops.scale(torch.ones(5, device=actlab.device())).tolist()


def test_an_edit_of_the_file_or_a_header_is_picked_up(tmp_path):
    file, header = tmp_path / "mine.cu", tmp_path / "factor.cuh"
    loaded = []
    for factor, constant in [("FACTOR", 2), ("FACTOR", 3), ("-FACTOR", 3), ("FACTOR", 2)]:
        header.write_text(f"#pragma once\nconstexpr float FACTOR = {constant};\n")
        file.write_text(
            '#include "factor.cuh"\n#include "elementwise.cuh"\n#include "factor.cuh"\n' + scaling_source(factor)
        )
        loaded.append(actlab.load(file))
    assert [scaled(ops)[0] for ops in loaded] == [2, 3, -3, 2]


def test_the_course_copy_around_the_working_directory_is_used(tmp_path, monkeypatch, without_gpu):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    write_scaling_file(tmp_path / "kernels/relu.cu")
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    assert scaled(actlab.load("relu")) == [2] * 5
    assert "scale_kernel" in actlab.show("relu").text
    assert actlab.functional.relu(torch.tensor([-1.0, 1.0])).tolist() == [0, 1]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\n")])
def test_a_file_from_another_editor_builds(tmp_path, encoding, line_end, without_gpu):
    text = '#include "packs.cuh"\n#define TWO \\\n  2.0f  // é\n__global__ void two(float* y) { *y = TWO; }\n'
    (tmp_path / "mine.cu").write_bytes(text.replace("\n", line_end).encode(encoding))
    actlab.load(tmp_path / "mine.cu").two[1, 1](y := torch.zeros(1))
    assert y.item() == 2


def test_a_compile_error_is_short_and_the_same_the_second_time():
    errors = []
    for _ in range(2):
        with pytest.raises(BuildError) as caught:
            build_cell(scaling_source("undeclared_factor"))
        errors.append(str(caught.value))
    first, quote, where = errors[0].splitlines()
    assert errors[0] == errors[1]
    assert first.startswith("cell does not build") and "undeclared_factor" in first
    assert quote == "  cell, line 4:  if (i < n) y[i] = undeclared_factor * x[i];"
    assert Path(where.removeprefix("The full log is in ")).read_text() == caught.value.log


def test_an_error_in_a_header_points_at_the_header(tmp_path, without_gpu):
    (tmp_path / "broken.cuh").write_text('#if 0\n#include "packs.cuh"\n#endif\nint number = nonsense;\n')
    (tmp_path / "mine.cu").write_text('\n#include "broken.cuh"\n')
    with pytest.raises(BuildError, match="broken.cuh, line 4:  int number = nonsense;"):
        actlab.load(tmp_path / "mine.cu")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(Tensor x) ->", "(Tensor x, float a) ->", "the schema does not fit scale.*\n  cell, line 11"),
        ("(Tensor x) ->", "(Tensor x y) ->", "cannot read the schema"),
        ("ACTLAB_OPERATOR", "// ", "registers no operator"),
        ("ACTLAB_OPERATOR", 'ACTLAB_OPERATOR(scale, "(Tensor x) -> Tensor")\nACTLAB_OPERATOR', "scale twice"),
    ],
)
def test_a_bad_registration_is_an_error_and_not_an_abort(old, new, message, without_nvcc):
    with pytest.raises(BuildError, match=message):
        build_cell(scaling_source().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "feature"),
    [
        (scaling_source("__vimax3_s32(1, 2, 3)"), "__vimax3_s32"),
        ("#include <cuda/atomic>\n__global__ void k(cuda::atomic<int>* flag) { flag->store(1); }", "a part of cuda"),
        ('__global__ void k() { asm volatile("exit;"); }', "inline PTX"),
    ],
    ids=["function", "header", "assembly"],
)
def test_what_the_emulator_lacks_is_named(source, feature, without_gpu):
    with pytest.raises(UnsupportedError, match=f"needs a GPU: the emulator lacks {feature}"):
        build_cell(source)


def test_unknown_names_list_the_known_ones():
    with pytest.raises(FileNotFoundError, match="no kernel is named 'gelu': give one of catalog, .*, relu, "):
        actlab.load("gelu")
    with pytest.raises(FileNotFoundError, match="nowhere/gelu.cu is not a file"):
        actlab.load("nowhere/gelu.cu")
    with pytest.raises(AttributeError, match="relu.cu has no operator 'gelu'; it has relu, "):
        _ = actlab.load("relu").gelu


def test_no_compiler(tmp_path, monkeypatch, without_gpu):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UnsupportedError, match=r"no C\+\+ compiler was found: install g\+\+"):
        actlab.load("relu")
    monkeypatch.setenv("CXX", "g++-99")
    with pytest.raises(UnsupportedError, match="CXX is set to 'g\\+\\+-99', which does not run"):
        actlab.load("relu")


def test_ninja_is_found_beside_python_when_not_on_path(tmp_path, monkeypatch, without_gpu):
    if not Path(sys.executable).with_name("ninja").exists():
        pytest.skip("ninja is not installed beside this Python")
    monkeypatch.setenv("CXX", shlex.join(toolchain.host_compiler().command))
    for tool in filter(shutil.which, ["as", "ld", "sh"]):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not shutil.which("ninja")
    y = torch.zeros(1)
    build_cell(f"__global__ void two(float* y) {{ *y = 2; }}  // new in {tmp_path}")["two"][1, 1](y)
    assert y.item() == 2


@pytest.mark.slow
def test_a_checkout_and_an_environment_whose_path_has_spaces_and_accents(tmp_path):
    checkout = tmp_path / "mes cours d'été $5"
    for folder in ("helpers", "kernels"):
        shutil.copytree(ROOT / folder, checkout / folder)
    (checkout / "site").mkdir()
    (checkout / "site/torch").symlink_to(Path(torch.__file__).parent)
    write_scaling_file(checkout / "kernels/échelle 2.cu")
    code = f"""
import sys
sys.path[:0] = [{str(checkout / "helpers")!r}, {str(checkout / "site")!r}]
import actlab, torch
print(actlab.load("échelle 2").scale(torch.ones(2, device=actlab.device())).tolist(), "été" in torch.__file__)
"""
    done = python("-c", code, cwd=checkout, ACTLAB_CACHE_DIR=checkout / "cache", ACTLAB_PROGRESS=1)
    assert done.stdout == "[2.0, 2.0] True\n", done.stderr
    assert "Building échelle 2.cu for the" in done.stderr
