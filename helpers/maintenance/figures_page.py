"""Writes the measured figures in the README and the docs from the recorded runs, so that none is typed by hand."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from actlab import tasks
from actlab.common.files import write_atomically
from actlab.course import location
from actlab.plots.curves import plot_speedup
from actlab.timing.recordings import DEFAULT_CARD, all_recorded, recorded
from actlab.timing.results import COMPILED, COPY, EAGER, Measurement, Results
from actlab.timing.special_workloads import OFF_THE_DENSE_PATH, ModelTraining
from actlab.timing.workloads import Model

from . import first_screen, llama, own_code, peers
from .cards import accuracy

_PEER_SHAPE = " × ".join(map(str, peers.SHAPE))
_PEER_TITLES = {
    "gated": f"**Gates**, {_PEER_SHAPE}",
    "norm_and_loss": "**The norm and the loss** by the width of their rows",
    "softmax": "**Softmax** by the width of its rows",
    "catalog": f"**The catalog**, {_PEER_SHAPE}",
}


def update_docs() -> None:
    # One card for the whole table: that of the model, whose run depends on the most code.
    card = recorded("fused_chain").provenance.card
    _fill("README.md", _headline([recorded(name, card) for name in tasks.TASKS]))
    _fill("docs/figures.md", "\n\n".join([*card_sections(), _own_code_section()]))
    _fill("README.md", _llama_headline(card), "make record, llama")
    _fill(
        "docs/llama.md", "\n\n".join(part for one in sorted(peers.FOLDER.glob("*/llama.json")) for part in _llama(one))
    )
    header, *rows = accuracy.models_table()
    _fill("docs/estimates.md", _table(header, rows), "make record, models")
    (header, *rows), figure = accuracy.table_and_figure()
    _fill("docs/estimates.md", _table(header, rows), "make record, estimates")
    write_atomically(location.PACKAGED / "docs/estimates.png", figure._repr_png_())
    write_atomically(location.PACKAGED / "docs/fused_chain.png", plot_speedup(recorded("fused_chain"))._repr_png_())
    picture, verdict = first_screen.picture_and_verdict()
    write_atomically(location.PACKAGED / "docs/first_kernel.png", picture._repr_png_())
    _fill("README.md", verdict, "make record, verdict")


def card_sections() -> list[str]:
    by_card: dict[str, list[Results]] = defaultdict(list)
    for name in tasks.TASKS:
        for run in all_recorded(name):
            by_card[run.provenance.card].append(run)
    return [_card_section(by_card[card]) for card in sorted(by_card, key=lambda card: (card != DEFAULT_CARD, card))]


def _fill(name: str, text: str, mark: str = "make record") -> None:
    page = location.PACKAGED / name
    between_marks = rf"(?<=<!-- {mark}: start -->\n).*?(?=<!-- {mark}: end -->)"
    write_atomically(page, re.sub(between_marks, lambda _: f"{text}\n", page.read_text("utf-8"), flags=re.S).encode())


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _gain(times: dict[str, Measurement], baseline: str, contender: str = "tuned") -> str:
    return f"{times[baseline].median_ms / times[contender].median_ms:.3f}" if baseline in times else "-"


def _fastest(times: dict[str, Measurement], names: Iterable[str]) -> str:
    return min((name for name in names if name in times), key=lambda name: times[name].median_ms)


def _short_gain(times: dict[str, Measurement], baselines: Iterable[str], contender: str = "tuned") -> str:
    """Over the fastest of the baselines."""
    if contender not in times:
        return "-"
    return f"{times[_fastest(times, baselines)].median_ms / times[contender].median_ms:.2f}"


def _setting(run: Results) -> str:
    made = run.provenance
    stale = " The kernels have changed since." if run.is_stale else ""
    return f"{made.card}, driver {made.driver}, torch {made.torch}, {made.date}.{stale}"


def _headline(runs: list[Results]) -> str:
    cases = [(run, "forward", "float32", "tuned", run.task) for run in runs]
    for run in (run for run in runs if tasks.TASKS[run.task].model):
        cases += [
            (run, "forward", "bfloat16", "tuned", f"{run.task}, bfloat16"),
            (run, "training", "float32", "tuned", f"{run.task}, forward and backward"),
            (run, "model", "float32", "tensor cores", f"{run.task}, whole model on tensor cores"),
        ]
    rows = []
    for run, workload, dtype, contender, label in cases:
        times = run.largest(workload, dtype)
        gains = (_gain(times, baseline, contender) for baseline in (EAGER, COMPILED, COPY))
        rows.append([label, *(gain if gain == "-" else f"{float(gain):.2f}×" for gain in gains)])
    return f"{_table(['Speed against', 'eager', '`torch.compile`', 'a copy'], rows)}\n\n{_setting(runs[0])}"


def _llama(path: Path) -> list[str]:
    record = json.loads(path.read_bytes())
    rows = [
        [
            name,
            "{1:.1f} ({0:.1f} to {2:.1f})".format(*one["ms"]),
            f"{one['peak_bytes'] / 2**30:.1f}",
            f"{one['loss']:.3f}",
        ]
        for name, one in record["rows"].items()
    ]
    stale = " The kernels have changed since." * (record["kernels"] != peers.fingerprint_of(*llama.FILES))
    saved = "Under `torch.compile`, the swap saves {:.2f} ± {:.2f} ms a step.".format(*record["saved_when_compiled_ms"])
    table = _table(["", "ms a step", "peak GiB", "loss"], rows)
    return [f"**{record['card']}**, {record['setting']}.{stale}", table, saved]


def _llama_headline(card: str) -> str:
    record = json.loads(llama.path_for(card).read_bytes())
    times = {name: f"{one['ms'][1]:.0f} ms" for name, one in record["rows"].items()}
    liger = f", and with Liger's {times['Liger']}" if "Liger" in times else ""
    return (
        f"A training step of [a Llama](docs/llama.md) takes {times['eager']}. With actlab's gate, norm and loss "
        f"it takes {times['actlab']}{liger}.\nUnder `torch.compile` it takes {times['torch.compile']} without them, "
        f"and they save {record['saved_when_compiled_ms'][0]:.1f} ms of that."
    )


def _own_code_section() -> str:
    record = json.loads(own_code.RECORD.read_bytes())
    waits = " and ".join(f"{seconds} s {where}" for where, seconds in record["waits"].items())
    rows = [
        [
            f"`{value}`" if isinstance(value, str) else f"{value:.{1 if name.endswith('(s)') else 3}f}"
            for name, value in row.items()
        ]
        for row in record["formulas"]
    ]
    parts = [
        "## Your own code",
        f"{record['setting']}.",
        f"**A kernel alone** takes {waits}, from an edit to its result.",
        f"**A formula**, as a fraction of a copy's speed, {' × '.join(map(str, own_code.SHAPE))}:",
        _table(list(record["formulas"][0]), rows),
    ]
    return "\n\n".join(parts)


def _off_the_dense_path(runs: list[Results]) -> list[str]:
    def cell(run: Results, workload: str) -> str:
        baselines = (EAGER, *tasks.TASKS[run.task].baselines)
        gains = [
            _short_gain(run.largest(workload, dtype), baselines) if (workload, dtype) in run.groups() else "-"
            for dtype in ("float32", "bfloat16")
        ]
        return "-" if set(gains) == {"-"} else " / ".join(gains)

    names = [kind.name for kind in OFF_THE_DENSE_PATH]
    measured = [one for run in runs for one in run.measurements if one.workload in names]
    if not measured:
        return []
    shape = " × ".join(map(str, measured[0].shape))
    others = "".join(
        f" For {run.task}, of the faster of eager and `{name}`."
        for run in runs
        for name in tasks.TASKS[run.task].baselines
    )
    rows = [[name, *(cell(run, name) for run in runs)] for name in names]
    return [
        f"**Off the dense path**, {shape}: speed in float32 / bfloat16, as a multiple of eager's.{others}",
        _table(["Workload", *(run.task for run in runs)], rows),
    ]


def _beside_peers(card: str, file: str, title: str) -> list[str]:
    if not (record := peers.recorded_peers(card, file)):
        return []
    names = [
        name for name in (peers.OURS, EAGER, COMPILED, peers.LIGER) if any(name in row["ms"] for row in record["rows"])
    ]
    cases: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for row in record["rows"]:
        cases[row["label"], row["part"]].append(row["ms"])
    rows = [
        [
            f"{label}, {part}",
            *(" / ".join(f"{ms[COPY] / ms[name]:.2f}" if name in ms else "-" for ms in times) for name in names),
        ]
        for (label, part), times in cases.items()
    ]
    stale = " The kernels have changed since." * (record["kernels"] != peers.fingerprint_of(file))
    return [
        f"{title}: speed in float32 / bfloat16, as a fraction of a copy's. With {record['setting']}.{stale}",
        _table(["", *names], rows),
    ]


def _model_by_batch(run: Results) -> list[str]:
    cases: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for workload, suffix in ((Model.name, ""), (ModelTraining.name, ", training step")):
        measured = run.select(workload, "float32") if (workload, "float32") in run.groups() else []
        for one in sorted(measured, key=lambda one: one.shape):
            cases[f"{one.shape[0]}{suffix}"][one.contender] = one
    baselines, contenders = (EAGER, COMPILED), ("tuned", "tensor cores")
    rows = [
        [
            label,
            f"{times[_fastest(times, baselines)].median_ms:.3f}",
            *(_short_gain(times, baselines, name) for name in contenders),
        ]
        for label, times in cases.items()
    ]
    return [
        "**The same model by batch**, with speed as a multiple of the faster of eager and `torch.compile`:",
        _table(["Batch", "PyTorch (ms)", *(f"{name} (×)" for name in contenders)], rows),
    ]


def _card_section(runs: list[Results]) -> str:
    parts = [f"## {runs[0].provenance.card}", _setting(runs[0])]
    parts += [f"Code that {run.task}'s run depends on has changed since." for run in runs[1:] if run.is_stale]
    for workload, title in (("forward", "Forward"), ("training", "Forward and backward")):
        groups = [(run, dtype) for run in runs for kind, dtype in run.groups() if kind == workload]
        rows = []
        for run, dtype in groups:
            times = run.largest(workload, dtype)
            gains = (_gain(times, baseline) for baseline in (EAGER, COMPILED, COPY))
            shape = " × ".join(map(str, times["tuned"].shape))
            rows.append([run.task, shape, dtype, f"{times['tuned'].median_ms:.3f}", *gains])
        parts += [f"**{title}**:", _table(["Task", "Shape", "dtype", "ms", "× eager", "× compiled", "× copy"], rows)]

    parts += _off_the_dense_path(runs)
    for file, title in _PEER_TITLES.items():
        parts += _beside_peers(runs[0].provenance.card, file, title)

    for run in (run for run in runs if ("model", "float32") in run.groups()):
        times = run.largest("model")
        baseline = _fastest(times, (EAGER, COMPILED))
        rows = [
            [
                name,
                f"{one.median_ms:.3f}",
                _gain(times, baseline, name),
                f"{one.error:.1e}",
                f"{one.peak_bytes / 1e6:.0f}",
            ]
            for name, one in times.items()
        ]
        batch, width = times[EAGER].shape
        parts += [
            f"**The whole {run.task} model**, batch {batch}, {width} → {width}, float32:",
            _table(["Contender", "ms", f"× {baseline}", "error", "peak MB"], rows),
            *_model_by_batch(run),
        ]

    callers = (EAGER, "tuned", "functional", COMPILED)
    calls = [{one.contender: one.host_us for one in run.select("forward") if one.elements == 1024} for run in runs]
    parts += [
        "**The host's cost of a call** on 1,024 elements, in µs:",
        _table(
            ["Task", "eager", "`actlab.load`", "`actlab.functional`", "compiled"],
            ([run.task, *(f"{call[name]:.1f}" for name in callers)] for run, call in zip(runs, calls, strict=True)),
        ),
    ]
    if costed := [run for run in runs if run.costs]:
        rows = [[run.task, *map(str, run.costs.values())] for run in costed]
        parts += [
            "**Builds and the emulator**, on the CPU of that card's host:",
            _table(["Task", *costed[0].costs], rows),
        ]
    return "\n\n".join(parts)
