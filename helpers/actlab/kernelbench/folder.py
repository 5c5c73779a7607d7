"""Judges a folder of solutions, several at a time, and remembers each verdict for as long as it holds."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

from ..checking.agreement import USUAL_ERROR
from ..checking.report import Report
from ..common.files import write_atomically
from ..compiler import cache, recipes, toolchain
from ..compiler.project import Target
from ..compiler.source import digest
from .judge import judge
from .pairing import Pair
from .workers import Workers


@dataclass(frozen=True)
class Judged:
    pair: Pair
    report: Report
    was_remembered: bool = False


def judge_all(
    pairs: Sequence[Pair], workers: Workers, time_limit: float, tolerance: float = USUAL_ERROR
) -> Iterator[Judged]:
    """In the order in which they end."""
    setting = _judge_version(), time_limit, tolerance
    with ThreadPool(workers.jobs) as pool:  # its threads do not hold up an interrupt
        yield from pool.imap_unordered(functools.partial(_judge, setting=setting, workers=workers), pairs)


def _judge(pair: Pair, setting: tuple[str, float, float], workers: Workers) -> Judged:
    if pair.problem is None:
        return Judged(pair, Report(str(pair.solution), "", unjudged=pair.why_not))
    try:
        note = cache.folder() / "verdicts" / f"{digest(setting, _what_is_read(pair.solution, pair.problem))}.json"
    except OSError as error:
        return Judged(
            pair, Report(str(pair.solution), pair.problem.name, unjudged=f"it cannot be read: {error.strerror}")
        )
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads(note.read_bytes()) | {"candidate": str(pair.solution), "reference": pair.problem.name}
        return Judged(pair, Report.from_dict(document), was_remembered=True)
    verdict = judge(pair.solution, None, pair.problem, setting[1], workers, None, setting[2])
    if not verdict.lacked_something:
        with contextlib.suppress(OSError):
            write_atomically(note, json.dumps(verdict.report.to_dict()).encode())
    return Judged(pair, verdict.report)


def _what_is_read(solution: Path, problem: Path) -> list[object]:
    """With the files beside the solution that it names, or that those name in turn: modules, sources and headers."""
    texts, waiting = {solution: solution.read_bytes()}, [solution]
    while waiting:
        text = texts[waiting.pop()].decode(errors="replace")
        names = re.findall(r"[\w./-]+\.(?:cu|cuh|cpp|cc|h|hpp|py)\b", text)
        names += [f"{module.replace('.', '/')}.py" for module in re.findall(r"(?:import|from)\s+(\w[\w.]*)", text)]
        for path in (solution.parent / name.lstrip("/") for name in names if len(name) < 200):
            if path not in texts and path.is_file():
                texts[path] = path.read_bytes()
                waiting.append(path)
    return [str(solution.resolve()), *texts.values(), problem.read_bytes()]


def _judge_version() -> str:
    """All but the files that a verdict depends on: actlab's own code, the compilers and the card."""
    device = toolchain.device()
    code = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    tools = recipes.tools(Target.of(device))
    return digest(code, tools, toolchain.find_nvcc(), toolchain.ask_driver("name") if device.type == "cuda" else None)
