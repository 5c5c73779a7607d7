"""Watches a child process check a file. A crash or a hang costs one finding, and a new child goes on."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, assert_never

from ..checking.causes import CAUSES
from ..checking.check import ON_ORDINARY_VALUES, PROBES, Check
from ..checking.failure import Failure
from ..checking.report import WRONG, Finding, Report
from ..common.progress import Progress
from .events import LOAD, SPEED, Building, Event, Finished, Job, Starting, Trying

_SECONDS_TO_START, _SECONDS_TO_BUILD = 300, 1800
_SLOW_STEPS = {LOAD: 3, "wide": 3, "large": 3, "huge": 3, "launch": 3, SPEED: 20}  # multiples of the time limit


@dataclass
class _Whereabouts:
    """What the child last said that it was doing."""

    step: str | None = None
    input: str = ""
    is_building: bool = False


class Watcher:
    def __init__(self, file: Path, task: str | None, reference: Path | None, time_limit: float) -> None:
        self._check = Check(Report(str(file), task or (reference.name if reference else "")))
        self._files = file.resolve(), task, reference and reference.resolve()
        self._time_limit = time_limit
        self._steps_left = [*PROBES, SPEED]

    def run(self) -> Report:
        with Progress(f"Checking {self._check.report.candidate}") as progress:
            while self._steps_left:
                self._watch_one_child(progress)
        return self._check.report

    def _watch_one_child(self, progress: Progress) -> None:
        child = _Whereabouts()
        with tempfile.TemporaryFile() as log, _child(log) as (process, connection):
            connection.send(Job(*self._files, self._steps_left, self._check))
            while True:
                limit = self._limit(child)
                if not connection.poll(limit):
                    return self._note_loss(child, "hang", f"It gave no answer within {limit:g} s.")
                try:
                    event: Event = connection.recv()
                except (EOFError, OSError):
                    return self._note_loss(child, "crash", _last_words(process, log))
                match event:
                    case Starting(step):
                        child = _Whereabouts(step)
                    case Trying(line):
                        child.input = line
                    case Building(is_under_way):
                        child.is_building = is_under_way
                        progress.text = f"{'Building' if is_under_way else 'Checking'} {self._check.report.candidate}"
                    case Finished(check, steps_left, needs_new_process):
                        self._check, self._steps_left = check, steps_left
                        if needs_new_process or not steps_left:
                            return None
                    case _:
                        assert_never(event)

    def _limit(self, child: _Whereabouts) -> float:
        if child.step is None or child.is_building:
            return _SECONDS_TO_BUILD if child.is_building else _SECONDS_TO_START
        return min(self._time_limit * _SLOW_STEPS.get(child.step, 1), 1e6)

    def _note_loss(self, child: _Whereabouts, kind: str, message: str) -> None:
        step, report = child.step, self._check.report
        if step in PROBES and not child.is_building:
            self._check.add(step, PROBES[step].finding(Failure(child.input, message, kind)))
            self._steps_left = [name for name in self._steps_left if name != step]
            if step in ON_ORDINARY_VALUES:
                report.not_tried.append("the other checks, which wait until an ordinary call returns")
                self._steps_left = []
            return
        self._steps_left = []
        if step is None:
            report.unjudged = f"the checker's own process did not start. {message}"
        else:
            during = "timing" if step == SPEED else "loading"
            report.findings.append(Finding(WRONG, kind, f"While {during}: {message}", CAUSES[kind]))


@contextlib.contextmanager
def _child(log: IO[bytes]) -> Iterator[tuple[subprocess.Popen[bytes], Connection]]:
    ours, theirs = Pipe()
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "actlab.kernelbench.worker", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,  # whatever the file prints must not get into --json
            stderr=log,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "ACTLAB_PROGRESS": "0"},
        )
    try:
        with ours:
            yield process, ours
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _last_words(process: subprocess.Popen[bytes], log: IO[bytes]) -> str:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    status = process.returncode or 0
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    lines = log.read().decode(errors="replace").strip().splitlines()
    said = ([line for line in lines if re.match(r"[\w.]+Error: ", line)] or lines)[-1:]  # advice may follow an error
    ending = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    return " ".join([f"The process {ending}.", *(f"Its last words: {line[:200]}" for line in said)])
