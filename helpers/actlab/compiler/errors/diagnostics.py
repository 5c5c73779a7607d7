"""Boils a compiler's log down to its first error, at the line that the user wrote."""

import ctypes
import itertools
import re
import warnings
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from ...common.cpp_text import code_only
from ...common.errors import BuildError
from ...course import location, releases
from ..project import Project
from .hints import hints_for

LOG = "build.log"  # beside a build's product

_PLACE = r"(?P<file>[^\s:(][^:(\n]*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\))"
_ERROR = re.compile(rf"^{_PLACE}: (?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<message>.*)$", re.MULTILINE)
_UNSET = re.compile(
    rf"""^{_PLACE}: warning[^:\n]*: (?:variable )?['"](?P<name>[^'"]+)['"] """
    r"is (?:used uninitialized|uninitialized when used|used before its value is set)",
    re.MULTILINE,
)
_MAYBE_UNSET = re.compile(rf"^{_PLACE}: warning: '(?P<name>\w+)[^']*' (?:may be|is) used uninitialized", re.MULTILINE)
_UNPLACED_ERROR = re.compile(
    r"undefined symbol.*|undefined reference.*|multiple definition.*|^(?:nvcc|ptxas).*(?:error|fatal).*|.*\berror:.*",
    re.MULTILINE,
)
# It ends in a name or a bracket, and is no directive, macro, or head of a function, branch or loop.
_UNFINISHED = re.compile(
    r"(?!#|[A-Z_]+\s*\(|template\b|__(global|device)__|(}\s*)?else$|(else\s+)?(if|for|while)\s*\([^;=]*\)$).*[\w)\]]"
)
_UNKNOWN_NAME = re.compile(
    r"""'(\w+)' (?:was not declared|is not a member)|(?:identifier|no member|member named) ['"](\w+)['"]"""
)
_MESSAGE_LIMIT = 300
_OF_FORMULAS = (
    "A Real carries its derivative along, so it cannot become a float: declare what depends on a tensor as Real, in "
    "helper functions too. It takes exp, expm1, log, log1p, sqrt, rsqrt, pow, sin, cos, tanh, erf, normcdf, sigmoid, "
    "abs, min and max, written without std::."
)


def first_error(log: str) -> str:
    if error := _ERROR.search(log):
        # g++ takes a function for a variable if its first parameter's type is unknown, and only then names that type.
        if error["message"].endswith("declared void") and (following := _ERROR.search(log, error.end())):
            error = following if following["line"] == error["line"] else error
        message = error["message"]
        if message.endswith(":") and (types := re.compile(r"argument types are: .*").search(log, error.end())):
            message += f" {types[0]}"
    else:
        found = _UNPLACED_ERROR.search(log)
        message = found[0] if found else (log.strip().splitlines() or ["the compiler said nothing"])[-1]
    message = _with_plain_quotes(message)
    return message if len(message) <= _MESSAGE_LIMIT else message[:_MESSAGE_LIMIT] + " ..."


def build_error(project: Project, log: str, folder: Path) -> BuildError:
    log_file = folder / LOG
    log_file.write_text(log, encoding="utf-8")
    places = _places(project, log)
    quotes = filter(None, (project.quote(*place) for place in places))
    message = [
        f"{project.name} does not build: {first_error(log)}",
        *quotes,
        *_hints(project, log, places),
        f"The full log is in {log_file}",
    ]
    lines = (source.line(*place) for place in places for source in project.all_sources)
    return BuildError("\n".join(message), log, is_the_compilers=True, line=next(filter(None, lines), None))


def _with_plain_quotes(text: str) -> str:
    return text.replace("‘", "'").replace("’", "'")


def warn_of_unset_variables(project: Project, log: str) -> None:
    for found in _UNSET.finditer(_with_plain_quotes(log)):
        file, line = found["file"], int(found["line"] or found["nvcc_line"])
        if quote := project.quote(file, line):
            name = found["name"].partition(".")[0]
            warnings.warn_explicit(f"{name} is used before it is given a value.\n{quote}", UserWarning, file, line)


def maybe_unset(project: Project, log: str, kernels: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each variable of those kernels that g++ has doubts about, with its line."""
    for part in re.split(r"In function", _with_plain_quotes(log)):
        is_of_them = any(re.search(rf"\b{re.escape(name)}[(<]", part.partition(": warning")[0]) for name in kernels)
        for found in _MAYBE_UNSET.finditer(part) if is_of_them else ():
            if quote := project.quote(found["file"], int(found["line"])):
                yield found["name"], quote


def _hints(project: Project, log: str, places: list[tuple[str, int]]) -> Iterator[str]:
    """What the faulty line itself suggests, for mistakes that a compiler explains badly."""
    # A declaration's mistake is found in a header, and the line to mend is the last one.
    chosen = places[-1:] if "does not fit its schema" in first_error(log) else places[:1]
    for source, (file, number) in itertools.product(project.all_sources, chosen):
        lines = code_only(source.files.get(file, "")).split("\n")[:number]
        if len(lines) < number:
            continue
        yield from (hints := hints_for(lines[-1], first_error(log)))
        if formula := re.match(r"\s*ACTLAB_ACTIVATION\s*\(\s*(\w+)", lines[-1]):
            yield f"{formula[1]} must be a `template <class Real> __device__` function of the schema's arguments."
        if row := re.match(r"\s*ACTLAB_ROW_FORMULA\s*\(\s*(\w+)\s*,\s*(\w+)", lines[-1]):
            yield (
                f"{row[2]} must be a `template <class Real> __device__` function of all the schema's arguments, and "
                f"{row[1]} one of those and then the mean."
                if any(file.endswith("row_formula.cuh") for file in source.files)
                else 'ACTLAB_ROW_FORMULA needs the line #include "rows.cuh"'
            )
        if re.match(r"\s*ACTLAB_ELEMENTWISE", lines[-1]) and "mismatch at argument" in first_error(log):
            yield "Its last two arguments are structs with an operator(). ACTLAB_ACTIVATION takes a function."
        include = re.match(r'#\s*include\s*"(.*)"', source.line(file, number) or "")
        if include and _is_retired(include[1]):
            yield f"{include[1]} was a header of an earlier release: include elementwise.cuh, and see the changelog."
        if (macro := re.match(r"\s*ACTLAB_OPERATOR\s*\(\s*(\w+)", lines[-1])) and _is_a_function_of_cuda(macro[1]):
            yield f"C++ has a function named {macro[1]} already: give yours another name, such as my_{macro[1]}."
        if "actlab::dual::Dual" in first_error(log) and not formula:
            yield _OF_FORMULAS
        unknown = _unknown_name(first_error(log), lines[-1])
        if unknown == "sigmoid":
            yield "sigmoid exists only for the Real of an ACTLAB_ACTIVATION. Here, write 1 / (1 + expf(-x))."
        elif unknown and re.search(rf"(^|[{{;]|\bfor *\()\s*{unknown} *=[^=]", lines[-1]):
            yield f"A new variable needs its type, as in int {unknown} = 0; or float {unknown} = 0;"
        elif unknown and (header := _header_to_include(unknown, source.files)):
            yield f'It is defined in {header}: add the line #include "{header}"'
        elif unknown and source.name == "cell" and not hints and re.search(rf"\b{unknown} *\(", lines[-1]):
            yield "If that function is in another cell, copy it here: cells do not share C++ code."
        before = next((place for place in range(number - 1, 0, -1) if lines[place - 1].strip()), None)
        if before and _UNFINISHED.fullmatch(lines[before - 1].strip()) and re.match(r"\s*[\w}]", lines[-1]):
            is_division = re.search(r"[\w)\]] *// *[\w(].*;", source.line(file, before) or "")
            what = "has a //, which starts a comment: / divides" if is_division else "may lack its semicolon"
            yield f"The line before it {what}:\n{source.quote(file, before)}"


def _is_retired(header: str) -> bool:
    return releases.is_a_header(header) and not (location.PACKAGED / "kernels" / header).is_file()


def _unknown_name(error: str, line: str) -> str | None:
    if (ours := re.search(r"\bactlab::(\w+)", line)) and re.search("'actlab'|followed by \"::\"", error):
        return ours[1]
    found = _UNKNOWN_NAME.search(error)
    return found[1] or found[2] if found else None


def _header_to_include(name: str, included: Container[str]) -> str | None:
    """Of the course's, the one that defines that function."""
    definition = re.compile(rf"^\w[^=(\n]*\b{name}\(", re.MULTILINE)
    headers = sorted((location.PACKAGED / "kernels").glob("*.cuh"))
    return next(
        (one.name for one in headers if one.name not in included and definition.search(one.read_text("utf-8"))), None
    )


def _is_a_function_of_cuda(name: str) -> bool:
    return name in ("min", "max", "rsqrt") or hasattr(ctypes.CDLL("libm.so.6"), name)


def is_in_own_code(project: Project, log: str) -> bool:
    """Whether the first error lies in the project's own files, and not in a template that they use."""
    return any(project.quote(*place) for place in _places(project, log)[:1])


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
