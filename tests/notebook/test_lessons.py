"""What nbval does not look at."""

import re
import shutil

import nbformat
import pytest
import torch

import actlab
from actlab.tasks import TASKS
from lessons import LESSONS, NOTEBOOKS, cells, run_cell
from support import ROOT, python

PAGES = [*NOTEBOOKS, ROOT / "README.md", *ROOT.glob("notebooks/*.md"), *ROOT.glob("docs/*.md")]
NAIVE_FORMULA_IN_THE_TUNED_LOOP = """%%cuda
#include "chain.cuh"
struct Chain { __device__ float operator()(float x) const { return chain_of(x, 0.25f); } };
Tensor looped(Tensor x, Tensor) { return elementwise(Chain{}, x); }
ACTLAB_OPERATOR(looped, "(Tensor x, Tensor add_value) -> Tensor")"""


def prose(page):
    if page.suffix != ".ipynb":
        return page.read_text("utf-8")
    return "\n".join(cell.source for cell in cells(page) if cell.cell_type == "markdown")


@pytest.mark.parametrize("lesson", NOTEBOOKS, ids=lambda path: path.stem)
def test_is_stored_fully_run_and_clean(lesson):
    code = [cell for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))  # else nbval compares nothing
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not re.search(r"[\"' (]/(home|root|tmp|opt|usr)/", lesson.read_text("utf-8"))
    assert lesson.stat().st_size < 1 << 20


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?=[\w./-]+\.\w+[#)]|#)([\w./-]*)(?:#([^)]+))?\)", prose(page)):
        target = (page.parent / name if name else page).resolve()
        assert target.is_file()
        assert page.parent.name != "notebooks" or target.parent.name != "docs", "a learner's copy has no docs/"
        if anchor:
            headings = [one.replace(" ", "-") for one in re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)]
            assert anchor in (headings if target.parent.name == "notebooks" else map(str.lower, headings))


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_the_closing_question_has_a_folded_answer(lesson):
    assert re.search(r"\*(To think about|Before you go on):\* .*\n\n<details><summary>Answer", cells(lesson)[-1].source)


def test_lessons_link_to_every_section_of_the_appendix():
    linked = set(re.findall(r"appendix_cpp.ipynb#(\w+)", "\n".join(map(prose, LESSONS))))
    assert linked == set(re.findall(r"^## (.*)", prose(ROOT / "notebooks/appendix_cpp.ipynb"), re.MULTILINE))


@pytest.mark.parametrize("task", TASKS)
def test_a_recorded_run_has_every_workload_and_dtype(task):
    groups = actlab.recorded(task).groups()
    wanted = [
        *(("forward", dtype) for dtype in ("float32", "float16", "bfloat16")),
        *(("training", dtype) for dtype in ("float32", "bfloat16") if TASKS[task].has_gradient),
    ]
    assert groups[: len(wanted)] == wanted


@pytest.mark.slow
def test_the_experiment_of_lesson_7_takes_an_activation_of_ones_own(device, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTLAB_DEVICE", device.type)
    every = cells(LESSONS[7])
    start = next(place for place, cell in enumerate(every) if cell.source.startswith("## Your own experiment"))
    source = "\0".join(cell.source for cell in [every[1], *every[start:]] if cell.cell_type == "code")
    edits = {
        "x / (1 + fabs(x))": "x - tanh(x)",
        "x / (1 + x.abs())": "x - x.tanh()",
        "FOLDER = None": f"FOLDER = {str(tmp_path)!r}",
    }
    for old, new in edits.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    names = {}
    for cell in source.split("\0"):
        run_cell(cell, names)
    results = actlab.Results.load(tmp_path / "mine.json")
    points, others = (results.measurements, results.estimates)[:: 1 if device.type == "cuda" else -1]
    assert [one.elements for one in points if one.contender == "mine"] == [1 << 14, 1 << 20, 1 << 24, 1 << 28]
    assert not others and "my_activation: speedup" in (tmp_path / "mine_speedup.svg").read_text()


@pytest.mark.slow
def test_lesson_9_has_four_limits_and_a_recorded_time_for_every_estimate(monkeypatch):
    monkeypatch.setenv("ACTLAB_CARD", "T4")  # which the lesson sets aside
    guesses, names = [], {}
    for cell in (cell for cell in cells(LESSONS[9]) if "timed" in cell.metadata.get("tags", [])):
        run_cell(cell.source, names)
        names["estimate"] = lambda *arguments: guesses.append(actlab.estimate(*arguments))
    waiting = "too few loads in flight"
    limits = [one.limit for one in [*guesses[:4], *guesses[-4:]]]
    assert limits == ["starting blocks", waiting, waiting, waiting, "wasted sectors", waiting, "arithmetic", "memory"]
    assert all(one.ms == pytest.approx(one.recorded_ms or 0, rel=0.25) for one in guesses)


@pytest.mark.slow
@pytest.mark.nvcc
def test_lesson_5_gives_the_instruction_counts_of_the_compiled_code():
    names = {}
    run_cell(next(cell.source for cell in cells(LESSONS[5]) if "counts" in cell.metadata.get("tags", [])), names)
    run_cell(NAIVE_FORMULA_IN_THE_TUNED_LOOP, names)
    ops = actlab.load("fused_chain")
    calls = {"tuned": ops.fused_chain, "naive": ops.fused_chain_naive, "torch.compile": names["looped"]}
    for dtype, counts in names["instructions"].items():
        x = torch.empty(4096, 8192, dtype=getattr(torch, dtype), device="meta")
        for name, count in counts.items():
            (kernel,) = actlab.estimate(calls[name], x, x[0]).parts
            a_thread = 1 if name == "naive" else 16 // x.element_size()
            assert kernel.instructions / a_thread == pytest.approx(count, rel=0.2), (dtype, name)


@pytest.mark.slow
def test_a_broken_formula_fails_its_lesson_in_the_check_cell(tmp_path):
    for folder in ("notebooks", "kernels"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    kernel = tmp_path / "kernels/relu.cu"
    kernel.write_text(kernel.read_text().replace("y[i] = x[i] < 0.0f ?", "y[i] = x[i] < 0.0f || x[i] > 5.0f ?"))
    done = python("-m", "pytest", "--nbval", "notebooks/01_relu.ipynb", cwd=tmp_path)
    code = [cell.source for cell in nbformat.read(LESSONS[1], 4).cells if cell.cell_type == "code"]
    check_cell = next(number for number, source in enumerate(code) if "actlab.check" in source)
    assert f"FAILED notebooks/01_relu.ipynb::Cell {check_cell}" in done.stdout
    assert "relu_naive against relu: wrong" in done.stdout
