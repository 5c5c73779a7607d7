"""A recorded curve belongs to the code that was timed."""

import functools
import shutil

import pytest
import torch

import actlab
from actlab.compiler.source import Source
from actlab.notebook import SplitOnce
from support import ROOT, each_task, python

BASELINES = ["eager", "torch.compile", "F.silu", "copy"]


@pytest.fixture
def kernels(tmp_path, monkeypatch, without_gpu):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kernels"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "is_the_same_code"),
    [
        ("approximations.cuh", "ex2.approx", "lg2.approx", False),
        ("launch_loop.cuh", "threads_per_block = 128", "threads_per_block = 64", False),
        ("packs.cuh", "// Packs:", "// My notes.\n\n// Packs:", True),
        ("swish.cu", "\n", "\r\n", True),
        ("swish.cu", "  return y;", "\treturn /* mine */ y;", True),
    ],
)
def test_what_changes_a_fingerprint(kernels, file, old, new, is_the_same_code):
    before = Source.from_file(kernels / "swish.cu").fingerprint
    edit(kernels / file, old, new)
    assert (Source.from_file(kernels / "swish.cu").fingerprint == before) is is_the_same_code


def test_only_the_code_that_was_timed_gets_its_curve(kernels):
    unedited = actlab.load("swish").swish_naive
    edit(kernels / "approximations.cuh", "ex2.approx", "lg2.approx")
    contenders = {
        "slow": unedited,
        "edited": actlab.load("swish").swish,
        "wrapped": functools.wraps(actlab.functional.swish)(lambda x: x),
        "another task's": actlab.functional.relu,
        "tuned": torch.relu,
    }
    results = actlab.benchmark(contenders, "swish")
    assert results.is_recording and list(results.largest()) == [*BASELINES, "slow"]
    assert results.largest()["slow"].median_ms == actlab.recorded("swish").largest()["naive"].median_ms
    assert {one.contender for one in results.estimates} == {"edited"}
    assert [note for note in results.notes if "left out" not in note] == [
        "edited is estimated: its code differs from the code that was recorded.",
        *(f"{name} is not estimated in float32 at every size: its result is wrong." for name in list(contenders)[2:]),
    ]


def test_settings_and_classes_are_told_apart(without_gpu):
    naive = actlab.load("leaky_relu").leaky_relu_naive
    contenders = {size: functools.partial(naive, block_size=int(size)) for size in ("32", "48")}
    assert list(actlab.benchmark(contenders, "leaky_relu").largest())[3:] == ["32"]
    impostor = type("SplitOnce", (SplitOnce,), {"__module__": SplitOnce.__module__})
    results = actlab.benchmark({"ours": SplitOnce, "impostor": impostor}, "fused_chain", workload="model")
    assert list(results.largest())[2:] == ["ours"]


def test_an_edit_of_the_package_itself_costs_the_curves_that_it_touches(kernels):
    shutil.copytree(ROOT / "helpers", kernels.with_name("helpers"))
    edit(kernels.with_name("helpers") / "actlab/operators/split_product.py", "11.4 *", "5.0 *")
    code = """
import actlab
print(actlab.recorded("fused_chain").is_stale, actlab.recorded("relu").is_stale)
for contender, workload in ((actlab.functional.fused_chain, "training"), (actlab.nn.FusedChain, "model")):
    print("mine" in actlab.benchmark({"mine": contender}, "fused_chain", workload=workload).largest())
"""
    done = python("-c", code, PYTHONPATH=kernels.with_name("helpers"))
    assert done.stdout == "True False\nTrue\nFalse\n", done.stderr


@pytest.mark.slow
@each_task
def test_the_recordings_are_of_todays_code(task):
    assert not actlab.recorded(task.name).is_stale, "run `make record` on a GPU"
