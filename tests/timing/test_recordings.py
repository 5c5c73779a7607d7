"""A recorded curve belongs to the code that was timed."""

import dataclasses
import functools
import shutil

import pytest
import torch

import actlab
from actlab.common.cpp_definitions import definitions_in, used_by
from actlab.compiler.source import Source
from actlab.notebook import SplitOnce
from actlab.timing import recordings
from actlab.timing.special_workloads import WORKLOADS
from fork_server import forked_python
from support import ROOT, each_task, environment

BASELINES = ["eager", "torch.compile", "F.silu", "copy"]


@pytest.fixture
def kernels(tmp_path, monkeypatch, without_gpu):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kernels"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


FILES = ["relu", "leaky_relu", "selu", "swish", "fused_chain", "gated", "softmax", "tensor_cores"]
ELEMENTWISE = FILES[:6]


@pytest.mark.parametrize(
    ("file", "old", "new", "outdated"),
    [
        ("detail/instructions.cuh", "ex2.approx", "lg2.approx", ["selu", "swish", "fused_chain", "gated", "softmax"]),
        ("detail/instructions.cuh", "__CUDA_ARCH__ >= 900", "__CUDA_ARCH__ >= 1000", ["softmax"]),
        ("detail/loop.cuh", "threads_per_block = 128", "threads_per_block = 64", ELEMENTWISE),
        ("detail/dual.cuh", "y * (1 - y)", "y - y * y", ["gated"]),
        ("detail/signs.cuh", "value > 0", "value >= 0", ["relu", "leaky_relu"]),
        ("fast_math.cuh", "0.398942262f", "0.4f", ["fused_chain"]),
        ("packs.cuh", "16 / sizeof(T)", "32 / sizeof(T)", FILES[:-1]),
        ("packs.cuh", "#pragma once", "#pragma once\n#define NDEBUG", FILES),
        ("packs.cuh", "#pragma once", "#pragma once\n#include <cmath>\ninline int for_later() { return 1; }", []),
        ("packs.cuh", "// Packs:", "// My notes.\n\n// Packs:", []),
        ("swish.cu", "88.0f", "87.0f", ["swish"]),
        ("swish.cu", "\n", "\r\n", []),
        ("swish.cu", "  return y;", "\treturn /* mine */ y;", []),
    ],
)
def test_a_recording_is_outdated_only_by_code_that_its_task_uses(kernels, file, old, new, outdated):
    before = {name: Source.from_file(kernels / f"{name}.cu").used_fingerprint for name in FILES}
    edit(kernels / file, old, new)
    assert [
        name for name in FILES if Source.from_file(kernels / f"{name}.cu").used_fingerprint != before[name]
    ] == outdated


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_task_builds_without_all_that_its_fingerprint_leaves_out(kernels, name):
    files = Source.from_file(kernels / f"{name}.cu").files
    main, *headers = files.values()
    used = used_by(main, headers)
    unused = [(file, one) for file, text in files.items() for one in definitions_in(text) if one not in used]
    assert len(unused) > 10
    for file, one in unused:
        (kernels / file).write_text((kernels / file).read_text().replace(one.text, "", 1))
    assert actlab.load(name)._members


@pytest.mark.slow
def test_only_the_code_that_was_timed_gets_its_curve(kernels):
    unedited = actlab.load("swish").swish_naive
    edit(kernels / "detail/instructions.cuh", "ex2.approx", "lg2.approx")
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
        *(
            f"{name} has no forward estimate in float32: its result is wrong, and actlab.check says where."
            for name in list(contenders)[2:]
        ),
    ]


def test_a_files_operator_gets_the_training_curve_of_the_packaged_one(without_gpu):
    results = actlab.benchmark({"tuned": actlab.load("norm_and_loss").rms_norm}, "rms_norm", workload="training")
    assert "tuned" in results.largest("training") and not results.estimates


@pytest.mark.slow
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
    done = forked_python(code, environment(PYTHONPATH=kernels.with_name("helpers")))
    assert done.stdout == "True False\nTrue\nFalse\n", done.stderr


@pytest.mark.parametrize(("is_h200_stale", "default"), [(False, "H200"), (True, "H100")])
def test_the_h200_is_the_default_while_it_is_of_todays_code(is_h200_stale, default, tmp_path, monkeypatch):
    run = actlab.recorded("relu")
    monkeypatch.setattr(recordings, "FOLDER", tmp_path)
    for card, date, kernels in (
        ("NVIDIA H200", "2001-01-01", "other" if is_h200_stale else None),
        ("NVIDIA H100 80GB HBM3", "2002-02-02", None),
    ):
        made = dataclasses.replace(run.provenance, card=card, date=date, kernels=kernels)
        copy = dataclasses.replace(run, provenance=made)
        copy.save(recordings.path_for(copy))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h100-80gb-hbm3", "h200"]
    assert default in actlab.recorded("relu").provenance.card
    assert all(card in actlab.recorded("relu", card=card).provenance.card for card in ("H100", "H200"))
    with pytest.raises(ValueError, match="no run of relu is recorded on A100; recorded cards: NVIDIA H"):
        actlab.recorded("relu", card="A100")


@pytest.mark.slow
@each_task
def test_one_cards_recordings_are_all_of_todays_code_and_workloads(task):
    """That of the README. The docs say of another card's run when it is not."""
    run = actlab.recorded(task.name, actlab.recorded("fused_chain").provenance.card)
    assert not run.is_stale, "run `make record` on a GPU"
    timed = {one.workload for one in run.measurements if one.contender == "tuned"}
    assert timed == {name for name, kind in WORKLOADS.items() if kind.suits(task)}
