"""Refuses, before any build, what a compiler would accept in silence or complain of far from its cause."""

import functools
import re
import unicodedata
from collections.abc import Iterator

from ...common.cpp_text import code_only
from ...common.errors import BuildError
from ..project import Kind, Project

Slip = tuple[int, str]  # its place in the code, and what to do

_A_VALUE = r"(?:float|double|int|bool|unsigned|long|\w*int\d+_t|\w*half|float[24]|(?:\w+::)?Tensor)"
_MEANT = {"Zs": "a plain space", "Pi": "a straight quote", "Pf": "a straight quote", "Pd": "-"}
_SIGNS = {"−": "-", "×": "*", "·": "*", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!="}


def refuse_slips(project: Project) -> None:
    for source in project.all_sources:
        for file, text in source.files.items():
            if slip := _first_slip(text, project.kind):
                line = source.quote(file, text.count("\n", 0, slip[0]) + 1)
                raise BuildError(f"{source.name} does not build: {slip[1]}\n{line}")


@functools.lru_cache(maxsize=128)  # every cell has the same headers
def _first_slip(text: str, kind: Kind) -> Slip | None:
    finders = [_pythons_launch]
    finders += [] if kind is Kind.SOLUTION else [_pasted_character, _kernel_with_a_result, _tensor_parameter]
    finders += [_two_indices, _chained_comparison] if kind is Kind.KERNELS else []
    return next((slip for find in finders for slip in find(code_only(text))), None)


def _pasted_character(code: str) -> Iterator[Slip]:
    for match in re.finditer(r"[^\x00-\x7f]", code):
        character, category = match[0], unicodedata.category(match[0])
        if category[0] not in "LM" and character != "\ufffd":  # a letter may be part of a name
            meant = _SIGNS.get(character) or _MEANT.get(category)
            cure = (
                f"type {meant} in its place" if meant else "delete it" if category == "Cf" else "C++ has no such sign"
            )
            name, column = (
                unicodedata.name(character, "character").lower(),
                match.start() - code.rfind("\n", 0, match.start()),
            )
            yield (
                match.start(),
                f"column {column} holds U+{ord(character):04X}, a {name}, as pasted text often does: {cure}",
            )


def _kernel_with_a_result(code: str) -> Iterator[Slip]:
    for match in re.finditer(rf"\b(?:__global__\s+{_A_VALUE}[\s*]+|{_A_VALUE}\s+__global__\s+)(\w+)\s*\(", code):
        cure = (
            f"a kernel returns nothing. Write __global__ void {match[1]}, and store each result through a pointer, as "
            "in y[i] = value. A function that a kernel calls is marked __device__"
        )
        yield match.start(), cure


def _tensor_parameter(code: str) -> Iterator[Slip]:
    for match in re.finditer(r"\b__global__\s+void\s+\w+\s*\([^;{)]*?\b(?:torch::|at::)?Tensor\b[\s&]+(\w+)", code):
        if not re.search(r"\b(?:struct|class|using)\s+Tensor\b", code):
            cure = f"a kernel cannot take a Tensor. Write float* {match[1]}, and pass its length too, as int n"
            yield match.start(1), cure


def _pythons_launch(code: str) -> Iterator[Slip]:
    """g++ takes `kernel[blocks, threads](...)` for a call of some other address, which crashes Python."""
    for kernel in dict.fromkeys(re.findall(r"\b__global__\s+void\s+(\w+)\s*\(", code)):
        if launch := re.search(rf"\b{kernel}\s*\[[^;]*?,[^;]*?\]\s*\(", code):
            is_in_a_function = code.count("{", 0, launch.start()) > code.count("}", 0, launch.start())
            in_cpp = f"in C++, a launch is written {kernel}<<<blocks, threads>>>(...)"
            yield launch.start(), in_cpp if is_in_a_function else "this line is Python, which needs a cell of its own"


def _chained_comparison(code: str) -> Iterator[Slip]:
    """C++ compares the first comparison's 0 or 1 with the third number."""
    number, value = r"-?\d[\w.]*", r"-?[\w.]+(?:\[[^][]*\])?"
    for low, high in ((number, value), (value, number)):
        for sign in "<>":
            chain = rf"(?:[(=&|]|\breturn)\s*({low})\s*({sign}=?)\s*({value})\s*({sign}=?)\s*({high})\s*[)?;&|]"
            if found := re.search(chain, code):
                cure = "{0} {1} {2} && {2} {3} {4}".format(*found.groups())
                yield found.start(1), f"C++ does not chain comparisons: write {cure}"


def _two_indices(code: str) -> Iterator[Slip]:
    """Compilers take `x[row, column]` for `x[column]`."""
    if index := re.search(r"\b(?!(?:auto|return)\b)(\w+)\s*\[[^][(){}<>;]*,[^][(){}<>;]*\]", code):
        yield index.start(), f"a pointer takes one index, so work it out, as in {index[1]}[row * width + column]"
