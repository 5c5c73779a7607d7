"""Timings with their provenance, and the one file format that stores them."""

import dataclasses
import html
import json
import math
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.files import write_atomically
from ..common.plain_data import LARGEST, parse
from ..common.text import printable
from ..tasks import TASKS
from .identity import task_fingerprint

FORMAT, VERSION = "actlab-results", 2
EAGER, COMPILED, COPY = "eager", "torch.compile", "copy"
BASELINE = "baseline"  # the origin of those


@dataclass(frozen=True)
class Provenance:
    card: str
    driver: str
    torch: str
    date: str
    kernels: str | None  # the fingerprint of the task's code, if it is one of the course's


@dataclass(frozen=True)
class Measurement:
    workload: str
    dtype: str
    shape: tuple[int, ...]
    contender: str
    origin: str | None  # names a baseline or one of the course's own operators; None for anything else
    bytes_moved: int  # the least that the workload needs, the same for every contender
    p10_ms: float
    median_ms: float
    p90_ms: float
    host_us: float
    peak_bytes: int
    error: float | None  # norm-wise, against a reference of higher precision

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Estimated:
    """A time that nobody measured. It has no `median_ms`, so that no code can take it for one."""

    workload: str
    dtype: str
    shape: tuple[int, ...]
    contender: str
    bytes_moved: int
    estimated_ms: float
    basis: str  # "kernel", "bytes" or "interpolation"
    limit: str | None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


Point = Measurement | Estimated
_Row = typing.TypeVar("_Row", Measurement, Estimated)


def ms_of(point: Point) -> float:
    return point.median_ms if isinstance(point, Measurement) else point.estimated_ms


@dataclass(repr=False)
class Results:
    task: str
    provenance: Provenance
    measurements: list[Measurement]
    costs: dict[str, float] = field(default_factory=dict)  # of building and of the emulator; the unit is in the name
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    is_recording: bool = False  # shipped with actlab, and not measured on this machine
    estimates: list[Estimated] = field(default_factory=list)

    @property
    def is_stale(self) -> bool:
        """Whether the task's kernels have changed since these were measured."""
        known = self.provenance.kernels is not None and self.task in TASKS
        return known and self.provenance.kernels != task_fingerprint(TASKS[self.task])

    @property
    def caption(self) -> str:
        made = self.provenance
        if self.estimates and not self.measurements:
            return f"Estimated for the {made.card}, and not measured"
        where = f"{made.card}, torch {made.torch}, {made.date}"
        text = f"Recorded run, not this machine: {where}" if self.is_recording else where
        return text + ("; the kernel sources have changed since" if self.is_stale else "")

    def groups(self) -> list[tuple[str, str]]:
        """Each (workload, dtype) that was measured."""
        return list(dict.fromkeys((one.workload, one.dtype) for one in self.measurements))

    def groups_with_estimates(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys([*self.groups(), *((one.workload, one.dtype) for one in self.estimates)]))

    def select(self, workload: str | None = None, dtype: Any = None) -> list[Measurement]:
        """The measurements of one workload and dtype; by default, of the first that there is."""
        group = self._group(self.groups(), workload, dtype)
        return [one for one in self.measurements if (one.workload, one.dtype) == group]

    def points(self, workload: str | None = None, dtype: Any = None) -> list[Point]:
        """As `select`, with the estimates too."""
        group = self._group(self.groups_with_estimates(), workload, dtype)
        every: list[Point] = [*self.measurements, *self.estimates]
        return [one for one in every if (one.workload, one.dtype) == group]

    def _group(self, groups: list[tuple[str, str]], workload: str | None, dtype: Any) -> tuple[str, str]:
        dtype = None if dtype is None else str(dtype).removeprefix("torch.")
        if group := next((g for g in groups if workload in (None, g[0]) and dtype in (None, g[1])), None):
            return group
        held = ", ".join(" in ".join(g) for g in groups) or ("only `estimates`" if self.estimates else "nothing")
        wanted = f"{workload or 'any workload'} in {dtype or 'any dtype'}"
        raise ValueError(" ".join([f"no timings for {wanted}: these results hold {held}.", *self.notes]))

    def largest(self, workload: str | None = None, dtype: Any = None) -> dict[str, Measurement]:
        """Each contender's measurement at the largest size."""
        chosen = self.select(workload, dtype)
        size = max(one.elements for one in chosen)
        return {one.contender: one for one in chosen if one.elements == size}

    def save(self, path: str | Path) -> None:
        document = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        tables = [
            f' "{key}": [' + ",".join(f"\n  {json.dumps(row, allow_nan=False)}" for row in document.pop(key)) + "\n ]"
            for key in ("measurements", "estimates")
        ]
        head = json.dumps(document, indent=1, allow_nan=False).removesuffix("\n}")
        write_atomically(Path(path), (",\n".join([head, *tables]) + "\n}\n").encode())

    @classmethod
    def load(cls, path: str | Path) -> "Results":
        data = Path(path).expanduser().read_bytes()
        try:
            document = json.loads(data)
        except RecursionError:
            raise ValueError(f"{path} is not an actlab results file: it is nested too deeply") from None
        except ValueError as error:
            if not data.strip():
                raise ValueError(f"{path} is empty") from None
            if FORMAT.encode() in data or b'{\n "format": "actlab-results"'.startswith(data):
                raise ValueError(f"{path} is truncated or damaged: {error}") from None
            raise ValueError(f"{path} is not an actlab results file: it is not JSON") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'{path} is not an actlab results file: it lacks "format": "{FORMAT}"')
        version = document.get("version")
        if isinstance(version, int) and VERSION < version < 1000:
            raise ValueError(f"{path} has format version {version}, newer than this actlab's {VERSION}: upgrade")
        try:
            if version not in (1, VERSION):
                raise ValueError(f"its version is {version!r:.60}")
            results: Results = parse(cls, {"estimates": []} | document if version == 1 else document, "results")
            results.measurements = _checked(results.measurements, "measurements")
            results.estimates = _checked(results.estimates, "estimates")
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        return results

    def __repr__(self) -> str:
        lines = [f"{self.task}: {self.caption}"]
        for group in self.groups_with_estimates():
            lines += ["", *_table(self.points(*group))]
        lines += ["", *(f"{name}: {value:.3g}" for name, value in self.costs.items())] if self.costs else []
        return printable("\n".join([*lines, *([""] if self.notes else []), *self.notes]))

    def _repr_html_(self) -> str:
        return f'<pre style="margin:0;white-space:pre;overflow-x:auto">{html.escape(repr(self))}</pre>'


def _table(points: list[Point]) -> list[str]:
    """At the largest size. A ~ marks each figure that rests on an estimate."""
    size = max(one.elements for one in points)
    largest = {one.contender: one for one in points if one.elements == size}
    measured = sorted((one for one in points if isinstance(one, Measurement)), key=lambda one: -one.elements)
    host_us = {one.contender: one.host_us for one in measured}

    def marked(figure: str, *sources: Point) -> str:
        return "~" * any(isinstance(one, Estimated) for one in sources) + figure

    first = next(iter(largest.values()))
    title = f"{first.workload}, {first.dtype}, {' x '.join(map(str, first.shape))}"
    width = max(36, len(title))
    lines = [f"{title:<{width}}{'ms':>9}{'x eager':>9}{'of copy':>9}{'peak MB':>9}{'host us':>9}"]
    for name, one in largest.items():
        bases = [largest.get(base) for base in (EAGER, COPY)]
        cells = [marked(f"{ms_of(one):.3f}", one)]
        cells += [marked(f"{ms_of(base) / ms_of(one):.2f}", one, base) if base else "-" for base in bases]
        cells += [f"{one.peak_bytes / 1e6:.0f}", f"{host_us[name]:.1f}"] if isinstance(one, Measurement) else ["-", "-"]
        label = name if isinstance(one, Measurement) else f"{name} (estimated)"
        lines.append(f"  {label:<{width - 2}}" + "".join(f"{cell:>9}" for cell in cells))
    return lines


def _checked(rows: list[_Row], key: str) -> list[_Row]:
    for index, one in enumerate(rows):
        is_a_shape = 0 < len(one.shape) <= 64 and min(one.shape) > 0 and one.elements < LARGEST
        times = [one.p10_ms, one.median_ms, one.p90_ms] if isinstance(one, Measurement) else [one.estimated_ms]
        if not (times[0] > 1e-12 and times == sorted(times) and is_a_shape and one.bytes_moved >= 0):
            raise ValueError(f"results.{key}[{index}] has an impossible time or shape")
    return list(map(_as_actlab_spells_it, rows))


def _as_actlab_spells_it(one: _Row) -> _Row:
    """A label that was typed, such as "FORWARD", must not form a group of its own."""
    contender = one.contender.strip().lower()
    is_baseline = getattr(one, "origin", BASELINE) == BASELINE and contender in (EAGER, COMPILED, COPY)
    return dataclasses.replace(
        one,
        workload=one.workload.strip().lower(),
        dtype=one.dtype.strip().lower().removeprefix("torch."),
        contender=contender if is_baseline else one.contender,
    )
