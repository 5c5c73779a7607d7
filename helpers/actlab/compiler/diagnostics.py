"""Boils a compiler's log down to its first error, at the line that the user wrote."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import BuildError
from .source import Source

_PLACE = r"(?P<file>[^\s:(][^:(\n]*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\))"
_ERROR = re.compile(rf"^{_PLACE}: (?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<message>.*)$", re.MULTILINE)
_UNPLACED_ERROR = re.compile(
    r"undefined symbol.*|undefined reference.*|multiple definition.*|^(?:nvcc|ptxas).*(?:error|fatal).*|.*\berror:.*",
    re.MULTILINE,
)
_MESSAGE_LIMIT = 300


def first_error(log: str) -> str:
    if error := _ERROR.search(log):
        message = error["message"]
    else:
        found = _UNPLACED_ERROR.search(log)
        message = found[0] if found else (log.strip().splitlines() or ["the compiler said nothing"])[-1]
    message = message.replace("‘", "'").replace("’", "'")
    return message if len(message) <= _MESSAGE_LIMIT else message[:_MESSAGE_LIMIT] + " ..."


def build_error(sources: Sequence[Source], log: str, folder: Path) -> BuildError:
    log_file = folder / "build.log"
    log_file.write_text(log, encoding="utf-8")
    lines = [f"{sources[-1].name} does not build: {first_error(log)}", *_quotes(sources, log)]
    return BuildError("\n".join([*lines, f"The full log is in {log_file}"]), log)


def _quotes(sources: Sequence[Source], log: str) -> list[str]:
    """The faulty line and, if that is in a header, the line of the main file that led there."""
    errors = list(_ERROR.finditer(log))
    if not errors:
        return []
    first = errors[0]
    places = [(first["file"], int(first["line"] or first["nvcc_line"]))]
    context = log[: errors[1].start()] if len(errors) > 1 else log
    for name in (source.name for source in sources if first["file"] not in [s.name for s in sources]):
        escaped = re.escape(name)
        if led_here := re.search(rf"{escaped}:(\d+):\d+: +(?:required|note: in)|line (\d+) of {escaped}", context):
            places.append((name, int(led_here[1] or led_here[2])))
    quotes = (next(filter(None, (source.quote(*place) for source in sources)), None) for place in places)
    return [quote for quote in quotes if quote]
