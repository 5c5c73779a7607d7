"""What the watcher asks of its child process, and what the child tells it before and after each step."""

from dataclasses import dataclass
from pathlib import Path

from ..checking.agreement import USUAL_ERROR
from ..checking.check import Check

# The step before the probes, and those after them.
LOAD, SIZES, OWN_TEST, SPEED = "load", "sizes of the problem", "KernelBench's own test", "speed"


@dataclass(frozen=True)
class Job:
    file: Path
    task: str | None
    reference: Path | None
    steps: list[str]
    check: Check
    at_full_size: bool = False
    tolerance: float = USUAL_ERROR


@dataclass(frozen=True)
class Starting:
    step: str


@dataclass(frozen=True)
class Trying:
    input: str


@dataclass(frozen=True)
class Building:
    """Or doing something else of the checker's own, which the time limit is not for."""

    is_under_way: bool


@dataclass(frozen=True)
class FullSizeLeft:
    """There is a GPU, and the probes do not reach the problem's own size."""

    shapes: str
    is_elementwise: bool


@dataclass(frozen=True)
class NeedsFullSize:
    """It failed, but may be written for the full size alone."""


@dataclass(frozen=True)
class Finished:
    check: Check
    steps_left: list[str]
    needs_new_process: bool = False


Event = Starting | Trying | Building | FullSizeLeft | NeedsFullSize | Finished
