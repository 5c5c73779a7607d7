"""Boils a compiler's log down to its first error, at the line that the user wrote."""

import re
from pathlib import Path

from ..common.errors import BuildError
from .project import Project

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


def build_error(project: Project, log: str, folder: Path, in_device_code: bool) -> BuildError:
    log_file = folder / "build.log"
    log_file.write_text(log, encoding="utf-8")
    places = _places(project, log)
    quotes = filter(None, (project.quote(*place) for place in places))
    message = [f"{project.name} does not build: {first_error(log)}", *quotes, f"The full log is in {log_file}"]
    lines = (source.line(*place) for place in places for source in project.all_sources)
    return BuildError("\n".join(message), log, in_device_code=in_device_code, line=next(filter(None, lines), None))


def _places(project: Project, log: str) -> list[tuple[str, int]]:
    """The faulty line and, if that is in a header, the line of the main file that led there."""
    errors = list(_ERROR.finditer(log))
    if not errors:
        return []
    first, names = errors[0], [source.name for source in project.all_sources]
    places = [(first["file"], int(first["line"] or first["nvcc_line"]))]
    context = log[: errors[1].start()] if len(errors) > 1 else log
    for name in [] if first["file"] in names else names:
        escaped = re.escape(name)
        if led_here := re.search(rf"{escaped}:(\d+):\d+: +(?:required|note: in)|line (\d+) of {escaped}", context):
            places.append((name, int(led_here[1] or led_here[2])))
    return places
