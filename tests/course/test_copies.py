"""A learner's copy of the course, from one release to the next."""

import json
import subprocess

import nbformat
import pytest

from actlab.cli import main
from actlab.compiler import recipes, toolchain, torch_paths
from actlab.compiler.source import Source
from actlab.course import copies
from actlab.emulator import flags
from actlab.emulator.rewrite import rewrite
from releases import course_of, each_release, lay_out_course
from support import ROOT

SHIPPED = [
    f"{path.parent.name}/{path.name}"
    for path in [*ROOT.glob("kernels/*"), *ROOT.glob("notebooks/*.*")]
    if path.is_file()
]


def lab(folder, capsys):
    assert main(["lab", str(folder), "--copy-only"]) == 0
    return capsys.readouterr().out


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def change_lesson(path, change):
    notebook = nbformat.read(path, as_version=4)
    change(notebook.cells)
    nbformat.write(notebook, path)


def run_it(cells):
    code = next(cell for cell in cells if cell.cell_type == "code")
    code.execution_count, code.outputs = 1, [nbformat.v4.new_output("stream", text="my own timing")]
    cells.append(nbformat.v4.new_code_cell(""))


@each_release
def test_an_untouched_copy_becomes_todays(release, tmp_path, capsys):
    lay_out_course(release, tmp_path)
    assert "Kept" not in lab(tmp_path, capsys)
    assert all(copies.source_hash(tmp_path / name) == copies.source_hash(ROOT / name) for name in SHIPPED)
    after = contents(tmp_path)
    assert lab(tmp_path, capsys) == f"Copied 0 files to {tmp_path}.\n" and contents(tmp_path) == after


@each_release
def test_edits_are_kept_and_named_and_nothing_is_lost(release, tmp_path, capsys):
    lay_out_course(release, tmp_path)
    kernels, notebooks = tmp_path / "kernels", tmp_path / "notebooks"
    change_lesson(notebooks / "06_training.ipynb", run_it)
    change_lesson(
        notebooks / "04_vectorized_swish.ipynb", lambda cells: cells.append(nbformat.v4.new_markdown_cell("!"))
    )
    (notebooks / "05_fused_chain.ipynb").write_text("{ cut short")
    (kernels / "sign_mask.cuh").write_text((kernels / "sign_mask.cuh").read_text() + "// my note\n")
    (kernels / "torch_glue.cuh").write_text((kernels / "torch_glue.cuh").read_text(), "utf-8-sig", newline="\r\n")
    (kernels / "broadcast.cuh").rename(kernels / "mine.cuh")
    (kernels / "broadcast.cuh").symlink_to("mine.cuh")
    before = contents(tmp_path)

    renewed, kept, revised = lab(tmp_path, capsys).splitlines()[1:]
    edited = ["notebooks/04_vectorized_swish.ipynb", "notebooks/05_fused_chain.ipynb"]
    edited += ["kernels/broadcast.cuh", "kernels/sign_mask.cuh"]
    assert (
        kept.startswith(f"Kept your version of {', '.join(edited)}.")
        and "kernels/sign_mask.cuh may be newer" in revised
    )
    assert "notebooks/06_training.ipynb" in renewed and "kernels/torch_glue.cuh" in renewed
    (backup,) = tmp_path.glob(".replaced/*")
    assert str(backup) in renewed
    after = contents(tmp_path)
    assert after | contents(backup) | before == after | contents(backup)
    assert all(after[name] == before[name] for name in [*edited, "kernels/mine.cuh"])


@pytest.mark.slow
@each_release
def test_todays_kernels_compile_beside_any_one_header_that_was_kept(release, tmp_path):
    course = course_of(release)
    revised = [name for name in course if name.endswith(".cuh") and course[name] != (ROOT / name).read_text()]
    assert revised
    for kept in revised:
        for path in ROOT.glob("kernels/*"):
            (tmp_path / path.name).write_text(course[kept] if kept == f"kernels/{path.name}" else path.read_text())
        source = Source.from_text("all", '#include "fused_chain.cu"\n#include "relu.cu"', [tmp_path])
        own = [*flags.compile_flags(checked=False, clang=toolchain.host_compiler().is_clang), *torch_paths.STABLE_FLAGS]
        command = [*recipes._host_command(own), "-include", "cuda_runtime.h", "-fsyntax-only", "-xc++", "-"]
        done = subprocess.run(command, input=rewrite(source.text), capture_output=True, text=True)
        assert done.returncode == 0, kept + done.stderr


@pytest.mark.slow
def test_the_next_release_will_know_todays_files():
    released = json.loads(copies.RELEASED.read_bytes())
    unknown = [name for name in SHIPPED if copies.source_hash(ROOT / name) not in released.get(name, [])]
    assert not unknown, 'run `make record ARGS="--only docs"`'
