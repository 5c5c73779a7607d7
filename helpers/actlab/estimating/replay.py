"""What `benchmark` gives where it cannot measure: the recorded run as far as it goes, and estimates for the rest."""

import dataclasses
import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import tasks
from ..checking.check import PROBES, check_on
from ..checking.report import WRONG
from ..common.errors import Declined
from ..common.progress import Progress
from ..emulator.session import Session
from ..tasks.signature import Shape, Signature
from ..timing.identity import Identity, identify
from ..timing.recordings import all_recorded, recorded
from ..timing.results import BASELINE, COMPILED, COPY, EAGER, Estimated, Measurement, Point, Provenance, Results, ms_of
from ..timing.special_workloads import WORKLOADS
from ..timing.sweep import dtype_name, origin_of
from ..timing.workloads import Contender, Forward, Model
from . import card_choice
from .calls import call_on_placeholders
from .estimate import Estimate, copy_ms, estimate_call

_CHECKED_ROWS, _CHECKED_WIDTH = 3, 2048  # at most, on the emulator
_ROUGH = 1e-2  # an error within that has a note of its own


def on_placeholders(kind: type[Forward], task: tasks.Task, shape: Shape, dtype: torch.dtype) -> Forward:
    """A workload whose tensors take no memory."""
    try:
        return call_on_placeholders(kind, (task, shape, dtype, "cpu"), {}, 0).results
    except Declined as reason:
        raise Declined(f"timing against {task.name} needs a GPU, since it cannot be estimated: {reason}") from None


class Replay:
    def __init__(self, task: tasks.Task, signature: Signature, workload: str, example: Any) -> None:
        self._example, self._checked = example, set[str]()
        self._task, self._signed = task, dataclasses.replace(task, signature=signature)
        runs, chosen = all_recorded(task.name) if tasks.is_course_task(task) else [], card_choice.chosen()
        own = [run for run in runs if not chosen or run.provenance.card == chosen.name]
        is_a_model = issubclass(WORKLOADS[workload], Model)  # which cannot be estimated
        self._run = next(iter(own or (runs if is_a_model else [])), None)
        self._card = chosen or card_choice.find((self._run or recorded(next(iter(tasks.TASKS)))).provenance.card)
        if self._run:
            notes = [] if own else [f"A model cannot be estimated, so this is not the {self._card.name}."]
            self.results = dataclasses.replace(self._run, measurements=[], costs={}, notes=notes)
        else:
            made = Provenance(self._card.name, "none", str(torch.__version__), datetime.date.today().isoformat(), None)
            self.results = Results(task.name, made, [])

    def add(
        self,
        contenders: Mapping[str, Contender],
        workload: str,
        dtype: torch.dtype,
        shapes: Sequence[Shape],
        *,
        as_asked: bool,
    ) -> None:
        """Unless the shapes are `as_asked`, those of the recorded run take their place."""
        group = workload, dtype_name(dtype)
        rows = self._run.select(*group) if self._run and group in self._run.groups() else []
        shapes = shapes if as_asked or not rows else list(dict.fromkeys(one.shape for one in rows))
        kept = _recorded_shapes_to_keep(rows, shapes)
        for name in dict.fromkeys(one.contender for one in rows if one.origin == BASELINE):
            self._replay([one for one in rows if (one.origin, one.contender) == (BASELINE, name)], shapes, kept)
        left = {} if rows else {EAGER: self._task.reference, **self._task.baselines}
        reasons = {}
        for name, contender in contenders.items():
            identity = identify(contender, self._task)
            own = [dataclasses.replace(one, contender=name) for one in self._rows_of(identity, rows)]
            is_unchanged = self._run and identity and identity.was_timed_in(self._run.provenance.kernels)
            if is_unchanged and (len(own) > 1 or {*shapes} <= {one.shape for one in own}):
                self._replay(own, shapes, kept)
            else:
                left[name] = contender
                reasons[name] = (
                    "its code differs from the code that was recorded"
                    if own and not is_unchanged
                    else "no recorded run has it, and measuring needs a GPU"
                )
        if issubclass(WORKLOADS[workload], Model):
            self.results.notes += [
                f"{name} has no curve: {reasons.get(name, 'none is recorded')}. A model cannot be estimated."
                for name in left
            ]
        elif left:
            self._estimate(left, reasons, WORKLOADS[workload], dtype, sorted({*shapes, *kept}, key=math.prod))

    def _rows_of(self, identity: Identity | None, rows: list[Measurement]) -> list[Measurement]:
        """A file's tuned operator and the packaged one run the same kernels, so the longer curve serves both."""
        task, origins = self._task, [identity.origin] if identity else []
        if origins and task.operator and task.is_one_operator:
            tuned = [task.name, origin_of(task.operator, task) or task.name]
            origins += tuned if origins[0] in tuned else []
        return max(([one for one in rows if one.origin == origin] for origin in origins), key=len, default=[])

    def _replay(self, rows: list[Measurement], shapes: Sequence[Shape], kept: set[Shape]) -> None:
        self.results.measurements += [one for one in rows if one.shape in kept]
        known = sorted(rows, key=lambda one: one.elements)
        for shape in (shape for shape in shapes if all(shape != one.shape for one in rows)):
            sizes, count, first = [one.elements for one in known], math.prod(shape), known[0]
            ms = float(np.interp(count, sizes, [one.median_ms for one in known])) * max(1, count / sizes[-1])
            size = round(first.bytes_moved / first.elements * count)
            self.results.estimates.append(
                Estimated(
                    first.workload, first.dtype, shape, first.contender, size, _rounded(ms), "interpolation", None
                )
            )
            self._note("At sizes that were not recorded, the recorded curves are estimated from the nearest ones.")

    def _estimate(
        self,
        functions: dict[str, Contender],
        reasons: dict[str, str],
        kind: type[Forward],
        dtype: torch.dtype,
        shapes: Sequence[Shape],
    ) -> None:
        with Progress(f"Estimating {self._task.name}") as progress, torch.no_grad():
            workloads = [on_placeholders(kind, self._signed, shape, dtype) for shape in shapes]
            for name, function in functions.items():
                progress.text = f"Estimating {name}, {kind.name}, {dtype_name(dtype)}"
                before = len(self.results.estimates)
                try:
                    if name in reasons:
                        self._require_right(name, function, kind, dtype, shapes[0])
                        self._say_if_wrong_elsewhere(name, function)
                    for workload in workloads:
                        call = workload.eager() if name == EAGER else workload.bind(function)
                        self._keep(name, workload, estimate_call(call, (), {}, self._card))
                except Exception as error:
                    cause = (str(error).splitlines() or [type(error).__name__])[0]
                    kept = self.results.estimates[before:]
                    where = f" above {kept[-1].elements:,} elements" if kept else ""
                    self._note(f"{name} has no {kind.name} estimate in {dtype_name(dtype)}{where}: {cause}")
                else:
                    self._note(
                        f"{name} is estimated: {reasons[name]}."
                        if name in reasons
                        else f"PyTorch is estimated from the bytes that its operators move; {COMPILED} cannot be."
                    )
        for one in workloads if EAGER in functions else ():
            ms = copy_ms(one.bytes_moved / 2, one.bytes_moved / 2, self._card)
            self.results.estimates.append(
                Estimated(kind.name, dtype_name(dtype), one.shape, COPY, one.bytes_moved, _rounded(ms), "bytes", None)
            )

    def _require_right(
        self, name: str, contender: Contender, kind: type[Forward], dtype: torch.dtype, shape: Shape
    ) -> None:
        signature = self._signed.signature
        assert signature
        if signature.is_resizable:
            width = min(shape[-1], _CHECKED_WIDTH) if signature.is_elementwise else shape[-1]
            shape = signature.fit((*(min(length, _CHECKED_ROWS) for length in shape[:-1]), width))
        small = kind(self._signed, shape, dtype, "cpu")
        with Session(is_quiet=True):
            output = small.bind(contender)()
        if not (comparison := small.compare(output, judge=True)).agrees:
            raise ValueError("its result is wrong, and actlab.check says where.")
        if comparison.is_approximate:
            self._note(comparison.remark(name, dtype_name(dtype)))

    def _say_if_wrong_elsewhere(self, name: str, contender: Contender) -> None:
        """No size that it is estimated at was run, so any other fault may be there too."""
        if name in self._checked or origin_of(contender, self._task):
            return
        self._checked.add(name)
        report = check_on(torch.device("cpu"), contender, self._task, PROBES, self._example, tolerance=_ROUGH)
        for finding in [one for one in report.findings if one.level == WRONG][:1]:
            self.results.notes.insert(0, f"actlab.check finds {name} wrong: {finding.message.splitlines()[0]}")

    def _at_least_a_copy(self, guess: Estimate, where: tuple[str, str, Shape], bytes_moved: int) -> float:
        """The model's copy can be faster than the recorded one, beside which the estimate is drawn."""
        own = copy_ms(bytes_moved / 2, bytes_moved / 2, self._card)
        points: list[Point] = [*self.results.measurements, *self.results.estimates]
        drawn = (ms_of(one) for one in points if (one.workload, one.dtype, one.shape, one.contender) == (*where, COPY))
        return max(_rounded(guess.ms), next(drawn, _rounded(own)) * min(1, guess.copy_ms / own))

    def _keep(self, name: str, workload: Forward, guess: Estimate) -> None:
        if guess.is_partial:
            raise ValueError(guess.shortfall)
        basis = "bytes" if all(one.is_pytorchs for one in guess.parts) else "kernel"
        where = workload.name, dtype_name(workload.dtype), workload.shape or (1,)
        ms = self._at_least_a_copy(guess, where, workload.bytes_moved)
        self.results.estimates.append(Estimated(*where, name, workload.bytes_moved, ms, basis, guess.limit))
        for note in guess.notes:
            self._note(note)

    def _note(self, text: str) -> None:
        self.results.notes += [text] if text not in self.results.notes else []


def _recorded_shapes_to_keep(rows: list[Measurement], shapes: Sequence[Shape]) -> set[Shape]:
    """If none was asked for, the nearest: the results of a task always hold something that was measured."""
    on_record = sorted({one.shape for one in rows})
    if asked := set(on_record) & set(shapes):
        return asked
    wanted = max(map(math.prod, shapes), default=1)
    return set(sorted(on_record, key=lambda shape: abs(math.log(math.prod(shape) / wanted)))[:1])


def _rounded(ms: float) -> float:
    return float(f"{ms:.4g}")
