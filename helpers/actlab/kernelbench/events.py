"""What the watcher asks of its child process, and what the child tells it before and after each step."""

from dataclasses import dataclass
from pathlib import Path

from ..checking.check import Check

LOAD, SPEED = "load", "speed"  # the steps before and after the probes


@dataclass(frozen=True)
class Job:
    file: Path
    task: str | None
    reference: Path | None
    steps: list[str]
    check: Check


@dataclass(frozen=True)
class Starting:
    step: str


@dataclass(frozen=True)
class Trying:
    input: str


@dataclass(frozen=True)
class Building:
    is_under_way: bool


@dataclass(frozen=True)
class Finished:
    check: Check
    steps_left: list[str]
    needs_new_process: bool = False


Event = Starting | Trying | Building | Finished
