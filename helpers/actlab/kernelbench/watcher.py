"""Watches a child process check a file. A crash or a hang costs one finding, and a new child goes on."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..checking.causes import CAUSES
from ..checking.check import PROBES, add_finding
from ..checking.report import WRONG, Finding, Report
from ..checking.runner import Miss
from ..common.progress import Progress

_SECONDS_TO_START, _SECONDS_TO_BUILD = 300, 1800
_SLOW_STEPS = {"load": 3, "wide": 3, "large": 3, "huge": 3, "launch": 3, "speed": 20}  # multiples of the time limit


class Watcher:
    def __init__(self, file: Path, task: str | None, reference: Path | None, time_limit: float) -> None:
        self.report = Report(str(file), task or (reference.name if reference else ""))
        self.values_failed: str | None = None
        self._job = {"file": str(file.resolve()), "task": task, "reference": reference and str(reference.resolve())}
        self._time_limit = time_limit
        self._remaining = [*PROBES, "speed"]

    def run(self) -> Report:
        with Progress(f"Checking {self.report.candidate}") as progress:
            while self._remaining:
                self._watch_one_child(progress)
        return self.report

    def _watch_one_child(self, progress: Progress) -> None:
        now: dict[str, Any] = {}
        job = self._job | {
            "probes": self._remaining,
            "report": self.report.to_dict(),
            "values_failed": self.values_failed,
        }
        with tempfile.TemporaryFile() as log, _child(job, log) as (process, events):
            while True:
                limit = self._limit(now)
                if not select.select([events], [], [], limit)[0]:
                    return self._note_loss(now, "hang", f"It gave no answer within {limit:g} s.")
                if not (line := events.readline()):
                    return self._note_loss(now, "crash", _last_words(process, log))
                event = json.loads(line)
                now |= event
                progress.text = f"{'Building' if now.get('building') else 'Checking'} {self.report.candidate}"
                if "report" in event:
                    self.report, self.values_failed = Report.from_dict(event["report"]), now.get("values_failed")
                self._remaining = (
                    [] if event.get("done") else [n for n in self._remaining if n != event.get("finished")]
                )
                if event.get("done") or event.get("restart"):
                    return None

    def _limit(self, now: dict[str, Any]) -> float:
        if "probe" not in now or now.get("building"):
            return _SECONDS_TO_BUILD if now.get("building") else _SECONDS_TO_START
        return self._time_limit * _SLOW_STEPS.get(now["probe"], 1)

    def _note_loss(self, now: dict[str, Any], kind: str, message: str) -> None:
        step = now.get("probe")
        if step in PROBES and not now.get("building"):
            add_finding(step, PROBES[step].finding(Miss(now.get("input") or "", message, kind)), self, self.report)
            self._remaining = [name for name in self._remaining if name != step]
            if self.values_failed in ("hang", "crash") and step in ("state", "race", "values"):
                self.report.not_tried.append("the other checks, which wait until an ordinary call returns")
                self._remaining = []
            return
        self._remaining = []
        if step is None:
            self.report.unjudged = f"the checker's own process did not start. {message}"
        else:
            during = "timing" if step == "speed" else "loading"
            self.report.findings.append(Finding(WRONG, kind, f"While {during}: {message}", CAUSES[kind]))


@contextlib.contextmanager
def _child(job: dict[str, Any], log: IO[bytes]) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    reading, writing = os.pipe()
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "actlab.kernelbench.worker", str(writing)],
        stdin=subprocess.PIPE,
        stdout=log,  # whatever the file prints must not get into --json
        stderr=log,
        pass_fds=[writing],
        start_new_session=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "ACTLAB_PROGRESS": "0"},
    )
    os.close(writing)
    try:
        assert process.stdin
        with process.stdin:
            process.stdin.write(json.dumps(job).encode())
        with os.fdopen(reading, "rb", buffering=0) as events:  # unbuffered, or select would miss lines
            yield process, events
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
