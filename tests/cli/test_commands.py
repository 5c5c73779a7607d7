import csv
import dataclasses
import shutil

import pytest
import torch

import actlab
from actlab.cli import doctor, main
from actlab.tasks import TASKS
from support import ROOT

FIXTURE = ROOT / "tests/timing/results_version_1.json"


def test_lab_copies_the_course_and_keeps_edits(tmp_path, capsys):
    assert main(["lab", str(tmp_path / "my course"), "--copy-only"]) == 0
    edited, deleted = tmp_path / "my course/kernels/relu.cu", tmp_path / "my course/notebooks/01_relu.ipynb"
    edited.write_text("mine")
    deleted.unlink()
    assert main(["lab", str(tmp_path / "my course"), "--copy-only"]) == 0
    assert (edited.read_text(), deleted.read_bytes()) == ("mine", (ROOT / "notebooks/01_relu.ipynb").read_bytes())
    assert "Kept your version of kernels/relu.cu." in capsys.readouterr().out
    assert main(["lab", str(edited), "--copy-only"]) == 2


def test_doctor_shows_the_cache_and_where_kernels_run(tmp_path, monkeypatch, capsys, without_gpu):
    monkeypatch.setenv("ACTLAB_CACHE_DIR", str(tmp_path))
    (tmp_path / f"build-{'a' * 16}").mkdir()
    (tmp_path / f"build-{'a' * 16}/library").write_bytes(bytes(3 << 20))
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert f"{tmp_path}, 3 MB of at most 2048 MB" in output and "Kernels run on the CPU emulator" in output


def test_doctor_explains_a_missing_compiler_and_an_unused_gpu(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(doctor, "_card", lambda: "NVIDIA T4")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert "sudo apt install g++" in output and "There is a GPU, but this torch is a CPU-only build" in output


def test_plots_draws_results_together_and_names_stay_text(tmp_path):
    results = actlab.Results.load(FIXTURE)
    names = {"naive": '=cmd|"x", y', "tuned": r"_$\frac{a$ <b>"}
    renamed = [
        dataclasses.replace(one, contender=names.get(one.contender, one.contender)) for one in results.measurements
    ]
    dataclasses.replace(results, measurements=renamed, task="../$x^$").save(tmp_path / "in/odd.json")
    for name in ("a.json", "b.json"):
        shutil.copy(FIXTURE, tmp_path / "in" / name)
    assert main(["plots", str(tmp_path / "in"), "--out", str(tmp_path / "out")]) == 0
    figures = [
        f"forward_float32_{kind}.{suffix}" for kind in ("bandwidth", "speedup") for suffix in ("pdf", "png", "svg")
    ]
    wanted = [name for stem in ("_x_", "relu") for name in (f"{stem}.csv", *(f"{stem}_{figure}" for figure in figures))]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == wanted
    rows = list(csv.DictReader((tmp_path / "out/_x_.csv").read_text().splitlines()))
    assert {"'" + names["naive"], names["tuned"]} < {row["contender"] for row in rows}
    assert len((tmp_path / "out/relu.csv").read_text().splitlines()) == 1 + 2 * len(rows)
    odd = actlab.Results.load(tmp_path / "in/odd.json")
    assert names["tuned"] in [text.get_text() for text in actlab.plot_speedup(odd).legends[0].texts]
    assert "<b>" not in odd._repr_html_()


@pytest.mark.slow
def test_plots_exports_every_recorded_curve(tmp_path):
    assert main(["plots", "--out", str(tmp_path), "--format", "png"]) == 0
    assert len(list(tmp_path.glob("*.csv"))) == len(TASKS)
    curves = (10 * 5 + 3 + 4 * 2) * 2 + 1  # float8 has no training, four tasks have row widths, and the chain a model
    bars = (10 * 5 + 3 + 4) * 2 + 1  # four tasks have a form in place
    assert len(list(tmp_path.glob("*.png"))) == curves + bars


def test_a_bad_results_file_gets_one_line(tmp_path, capsys):
    (tmp_path / "cut.json").write_bytes(FIXTURE.read_bytes()[:900])
    for name, message in {"cut.json": "is truncated", "none.json": "does not exist"}.items():
        assert main(["plots", str(tmp_path / name), "--out", str(tmp_path / "out")]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line


@pytest.mark.slow
def test_bench_without_a_gpu_times_no_kernel(tmp_path, capsys, without_gpu):
    assert main(["bench", "relu", "--out", str(tmp_path / "out")]) == 0
    assert "emulator, naive (ns an element)" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()
