"""Timings with their provenance, and the one file format that stores them."""

import dataclasses
import html
import json
import math
import types
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.files import write_atomically
from ..common.text import printable
from ..tasks import TASKS
from .identity import task_fingerprint

FORMAT, VERSION = "actlab-results", 1
EAGER, COMPILED, COPY = "eager", "torch.compile", "copy"
_LARGEST = 1 << 63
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


@dataclass(repr=False)
class Results:
    task: str
    provenance: Provenance
    measurements: list[Measurement]
    costs: dict[str, float] = field(default_factory=dict)  # of building and of the emulator; the unit is in the name
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    is_recording: bool = False  # shipped with actlab, and not measured on this machine

    @property
    def is_stale(self) -> bool:
        """Whether the task's kernels have changed since these were measured."""
        known = self.provenance.kernels is not None and self.task in TASKS
        return known and self.provenance.kernels != task_fingerprint(TASKS[self.task])

    @property
    def caption(self) -> str:
        made = self.provenance
        where = f"{made.card}, torch {made.torch}, {made.date}"
        text = f"Recorded run, not this machine: {where}" if self.is_recording else where
        return text + ("; the kernel sources have changed since" if self.is_stale else "")

    def groups(self) -> list[tuple[str, str]]:
        """Each (workload, dtype) that was measured."""
        return list(dict.fromkeys((one.workload, one.dtype) for one in self.measurements))

    def select(self, workload: str | None = None, dtype: Any = None) -> list[Measurement]:
        """The measurements of one workload and dtype; by default, of the first that there is."""
        dtype = None if dtype is None else str(dtype).removeprefix("torch.")
        group = next((g for g in self.groups() if workload in (None, g[0]) and dtype in (None, g[1])), None)
        if group is None:
            held = ", ".join(" in ".join(g) for g in self.groups()) or "nothing"
            wanted = f"{workload or 'any workload'} in {dtype or 'any dtype'}"
            raise ValueError(" ".join([f"no timings for {wanted}: these results hold {held}.", *self.notes]))
        return [one for one in self.measurements if (one.workload, one.dtype) == group]

    def largest(self, workload: str | None = None, dtype: Any = None) -> dict[str, Measurement]:
        """Each contender's measurement at the largest size."""
        chosen = self.select(workload, dtype)
        size = max(one.elements for one in chosen)
        return {one.contender: one for one in chosen if one.elements == size}

    def save(self, path: str | Path) -> None:
        document = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        rows = ",\n  ".join(json.dumps(row, allow_nan=False) for row in document.pop("measurements"))
        head = json.dumps(document, indent=1, allow_nan=False).removesuffix("\n}")
        write_atomically(Path(path), f'{head},\n "measurements": [\n  {rows}\n ]\n}}\n'.encode())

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
            if version != VERSION:
                raise ValueError(f"its version is {version!r:.60}")
            results: Results = _parse(cls, document, "results")
            for index, one in enumerate(results.measurements):
                is_a_shape = 0 < len(one.shape) <= 64 and min(one.shape) > 0 and one.elements < _LARGEST
                if not (1e-12 < one.p10_ms <= one.median_ms <= one.p90_ms and is_a_shape and one.bytes_moved >= 0):
                    raise ValueError(f"results.measurements[{index}] has an impossible time or shape")
            results.measurements = list(map(_as_actlab_spells_it, results.measurements))
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        return results

    def __repr__(self) -> str:
        lines = [f"{self.task}: {self.caption}"]
        for group in self.groups():
            largest = self.largest(*group)
            smallest = {one.contender: one for one in sorted(self.select(*group), key=lambda one: -one.elements)}
            shape = " x ".join(map(str, next(iter(largest.values())).shape))
            title = f"{group[0]}, {group[1]}, {shape}"
            lines += ["", f"{title:<36}{'ms':>9}{'x eager':>9}{'of copy':>9}{'peak MB':>9}{'host us':>9}"]
            for name, one in largest.items():
                ratios = [f"{largest[b].median_ms / one.median_ms:.2f}" if b in largest else "-" for b in (EAGER, COPY)]
                lines.append(
                    f"  {name:<34}{one.median_ms:>9.3f}{ratios[0]:>9}{ratios[1]:>9}"
                    f"{one.peak_bytes / 1e6:>9.0f}{smallest[name].host_us:>9.1f}"
                )
        lines += ["", *(f"{name}: {value:.3g}" for name, value in self.costs.items())] if self.costs else []
        return printable("\n".join([*lines, *([""] if self.notes else []), *self.notes]))

    def _repr_html_(self) -> str:
        return f'<pre style="margin:0;white-space:pre;overflow-x:auto">{html.escape(repr(self))}</pre>'


def _as_actlab_spells_it(one: Measurement) -> Measurement:
    """A label that was typed, such as "FORWARD", must not form a group of its own."""
    contender = one.contender.strip().lower()
    is_baseline = one.origin == BASELINE and contender in (EAGER, COMPILED, COPY)
    return dataclasses.replace(
        one,
        workload=one.workload.strip().lower(),
        dtype=one.dtype.strip().lower().removeprefix("torch."),
        contender=contender if is_baseline else one.contender,
    )


def _parse(kind: Any, value: Any, where: str) -> Any:
    """Builds `kind` from JSON values, following the annotations above."""
    outer, inner = typing.get_origin(kind), typing.get_args(kind)
    if outer is types.UnionType:
        return None if value is None else _parse(inner[0], value, where)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        if missing := [one.name for one in dataclasses.fields(kind) if one.name not in value]:
            raise ValueError(f"{where} lacks {', '.join(missing)}")
        return kind(*(_parse(one.type, value[one.name], f"{where}.{one.name}") for one in dataclasses.fields(kind)))
    if outer in (list, tuple) and isinstance(value, list):
        return outer(_parse(inner[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if outer is dict and isinstance(value, dict):
        return {key: _parse(inner[1], item, f"{where}.{key}") for key, item in value.items()}
    if kind is float and type(value) in (int, float) and abs(value) < (_LARGEST if type(value) is int else math.inf):
        return float(value)
    if kind is not float and type(value) is kind and (kind is not int or abs(value) < _LARGEST):
        return value
    if kind in (int, float) and type(value) is int:
        raise ValueError(f"{where} is too large")
    raise ValueError(f"{where} should be {(outer or kind).__name__}, and is {value!r:.60}")
