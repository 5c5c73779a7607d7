"""What `benchmark` estimates, and that nothing shows an estimate as a measurement."""

import csv
import json

import pytest
import torch
import torch.nn.functional as F

import actlab
from actlab.notebook import exercise
from actlab.notebook.magic import build_cell
from actlab.plots.export import export
from actlab.tasks import TASKS
from actlab.timing.results import Results, ms_of

pytestmark = pytest.mark.usefixtures("without_gpu")


@pytest.fixture(scope="module")
def swish():
    kernel = build_cell("""__global__ void k(const float* x, float* y, int64_t n) {
  if (const int64_t i = thread_index(); i < n) y[i] = x[i] / (1 + expf(-x[i]));
}""")["k"]

    def launch(x, most_blocks=1 << 31):
        y = torch.empty_like(x)
        kernel[min((x.numel() + 255) // 256, most_blocks), 256](x, y, x.numel())
        return y

    return launch


def sizes_of(points, contender):
    return [one.elements for one in points if one.contender == contender]


def test_a_learners_kernel_stands_beside_the_recorded_baselines(swish):
    results = actlab.benchmark({"mine": swish}, "swish", sizes=[1 << 20, 3 << 20, 1 << 28])
    assert sizes_of(results.measurements, "eager") == [1 << 20, 1 << 28] and not sizes_of(results.measurements, "mine")
    assert sizes_of(results.estimates, "mine") == [1 << 20, 3 << 20, 1 << 28]
    (between,) = [one for one in results.estimates if one.contender == "eager"]
    below, above = (
        one.median_ms
        for one in actlab.recorded("swish").select()
        if one.contender == "eager" and one.elements in (1 << 20, 1 << 22)
    )
    assert between.basis == "interpolation" and between.estimated_ms == pytest.approx(
        below + (above - below) * 2 / 3, rel=1e-3
    )
    naive = next(
        one for one in actlab.recorded("swish").select() if one.contender == "naive" and one.elements == 1 << 28
    )
    assert results.estimates[-1].estimated_ms == pytest.approx(naive.median_ms, rel=0.25)
    assert "mine is estimated: no recorded run has it, and measuring needs a GPU." in results.notes


def test_a_grid_that_stops_short_is_not_taken_for_a_fast_one(swish):
    def capped(x):
        return swish(x, most_blocks=4096)

    results = actlab.benchmark({"mine": capped}, "swish", sizes=[1 << 20, 1 << 28])
    assert sizes_of(results.estimates, "mine") == [1 << 20]
    assert "above 1,048,576 elements: It touches under 1%" in results.notes[-1]
    verdict = exercise(lambda x: capped(x.contiguous()), F.silu, speed=0.5)
    assert not verdict.solved and "right on small tensors" in str(verdict)


def test_a_tasks_results_always_hold_a_measurement():
    results = actlab.benchmark({}, "relu", sizes=[1000])
    assert results.largest()["eager"].elements == 1024 and sizes_of(results.estimates, "eager") == [1000]


@pytest.mark.parametrize(("workload", "passes"), [("forward", 5), ("training", 17)])
def test_eager_is_estimated_from_its_operators_bytes(workload, passes):
    results = actlab.benchmark({}, lambda x: x * torch.sigmoid(x), sizes=[1 << 28], workload=workload)
    eager, copy = results.estimates
    assert (eager.contender, eager.basis, copy.contender) == ("eager", "bytes", "copy") and not results.measurements
    assert eager.estimated_ms / copy.estimated_ms == pytest.approx(passes * 2**30 / copy.bytes_moved, rel=0.02)
    assert results.caption.startswith("Estimated for the NVIDIA H")
    with pytest.raises(ValueError, match="hold only `estimates`"):
        results.largest()


def test_an_example_and_an_unrecorded_dtype():
    def scaled(x, weight):
        return F.silu(x) * weight

    results = actlab.benchmark({"mine": scaled}, scaled, example=(torch.randn(4, 48), torch.randn(48)), sizes=[4800])
    assert {one.shape for one in results.estimates} == {(100, 48)} and len(results.estimates) == 3
    results = actlab.benchmark({"ours": actlab.functional.relu}, "relu", dtypes=[torch.float64], sizes=[1 << 24])
    assert [one.contender for one in results.estimates] == ["eager", "ours", "copy"] and not results.measurements


def test_what_cannot_be_estimated_says_why(swish):
    contenders = {"wrong": torch.relu, "sorts": lambda x: swish(x) + 0 * x.sort()[0]}
    results = actlab.benchmark(contenders, "swish", sizes=[1024])
    assert not results.estimates and "its result is wrong" in results.notes[0] and "aten.sort" in results.notes[1]
    with pytest.raises(RuntimeError, match="needs a GPU, since it cannot be estimated: it calls aten.sort"):
        actlab.benchmark({}, lambda x: x.sort()[0], example=(torch.ones(8, 8),))


def test_estimates_are_marked_everywhere(swish, tmp_path):
    results = actlab.benchmark({"=mine": swish}, "swish", sizes=[1 << 20, 1 << 28])
    (row,) = [line for line in repr(results).splitlines() if line.startswith("  =mine")]
    assert "(estimated)" in row and row.count("~") == 3 and repr(results).count("~") == 3
    for plot in (actlab.plot_speedup, actlab.plot_bandwidth):
        legend = plot(results).legends[0]
        styles = {
            text.get_text(): line.get_linestyle()
            for text, line in zip(legend.get_texts(), legend.legend_handles, strict=True)
        }
        assert [name for name, style in styles.items() if style == "--"] == ["=mine, estimated"]

    results.save(tmp_path / "mine.json")
    document = json.loads((tmp_path / "mine.json").read_text())
    assert document["version"] == 2 and "=mine" not in str(document["measurements"])
    assert Results.load(tmp_path / "mine.json") == results
    *_, table = export([results], tmp_path, ["png"])
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert {
        (row["source"], row["contender"] == "'=mine", bool(row["median_ms"]), bool(row["estimated_ms"])) for row in rows
    } == {
        ("measured", False, True, False),
        ("estimated", True, False, True),
    }

    document["estimates"][0]["estimated_ms"] = 0
    (tmp_path / "mine.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"estimates\[0\] has an impossible time"):
        Results.load(tmp_path / "mine.json")


def test_a_kernel_that_is_wrong_at_other_sizes_gets_its_curve_with_a_word():
    kernel = build_cell("""__global__ void k(const float* x, float* y, int n) {
  if (const int i = thread_index(); i < n / 4 * 4) y[i] = x[i] < 0 ? 0 : x[i];
}""")["k"]

    def drops_the_tail(x):
        x, y = x.contiguous(), torch.zeros(x.shape)
        kernel[x.numel(), 256](x, y, x.numel())
        return y

    results = actlab.benchmark({"mine": drops_the_tail}, "relu", sizes=[1 << 20])
    assert sizes_of(results.estimates, "mine") == [1 << 20]
    assert results.notes[0].startswith("actlab.check finds mine wrong: ")


@pytest.mark.parametrize("card", ["", "T4"])
def test_no_estimate_beats_the_copy_beside_it(card, monkeypatch):
    monkeypatch.setenv("ACTLAB_CARD", card)
    results = actlab.benchmark({"mine": lambda x: x.clamp(min=0)}, "relu")
    times = {(one.contender, one.shape): ms_of(one) for one in results.points("forward", "float32")}
    ratios = [ms / times["copy", shape] for (name, shape), ms in times.items() if name == "mine"]
    assert len(ratios) > 5 and 1 <= min(ratios) < 1.01


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_packaged_operator_gets_the_tuned_curve(task):
    results = actlab.benchmark({"ours": task.operator}, task.name)
    own, tuned = (
        {one.shape: one.median_ms for one in rows.select("forward", "float32") if one.contender == name}
        for rows, name in ((results, "ours"), (actlab.recorded(task.name), "tuned"))
    )
    assert not results.estimates and own.keys() == tuned.keys() and own[task.full_shape] == tuned[task.full_shape]
