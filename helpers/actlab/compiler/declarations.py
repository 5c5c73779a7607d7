"""Finds the kernels of a source, by name. Their parameters' types are for a compiler to say."""

import collections
import functools
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.cpp_text import code_only, head_start, partner, without_directives
from ..emulator import card
from . import toolchain
from .macros import ANY_MACRO

_HOST_CODE = re.compile(rf"<<<|\b(?:Tensor|{ANY_MACRO}|PYBIND11_MODULE|\w*TORCH_LIBRARY\w*)\b")
_MAIN = re.compile(r"\b(?:int|void|auto)\s+main\s*\(")
_ATTRIBUTE = re.compile(r"\b(?:__launch_bounds__|__attribute__|__maxnreg__|__cluster_dims__)\s*\(")
_TYPE_WORDS = {"bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double", "void"}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "__grid_constant__"}


@dataclass(frozen=True)
class Declaration:
    name: str
    qualified_name: str
    parameter_names: tuple[str, ...]
    obstacle: str | None  # why it cannot be launched from Python


@functools.lru_cache(maxsize=64)
def _preprocessed(text: str, *defines: str) -> str:
    """As a GPU's compiler would see it, short of the libraries' headers, which take time."""
    text = re.sub(r"^[ \t]*#[ \t]*(?:include|error)\b", "//", text, flags=re.MULTILINE)
    flags = ["-E", "-P", "-nostdinc", "-D__CUDACC__", f"-D__CUDA_ARCH__={card.CAPABILITY * 10}", "-xc++", "-"]
    command = [*toolchain.host_compiler().command, *defines, *flags]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")
    return without_directives(code_only(done.stdout))


def has_host_code(text: str) -> bool:
    return bool(_HOST_CODE.search(_preprocessed(text)))


def has_main(text: str, defines: Sequence[str] = ()) -> bool:
    return bool(re.search(r"main\b", text) and _MAIN.search(_preprocessed(text, *defines)))


def kernels_in(text: str) -> list[Declaration]:
    code, found = _preprocessed(text), []
    while (attribute := _ATTRIBUTE.search(code)) and (end := partner(code, attribute.end() - 1)):
        code = code[: attribute.start()] + code[end + 1 :]
    for match in re.finditer(r"\b__global__\b[^;{}()]*?(\w+)\s*(?:<[^;{}()]*>\s*)?\(", code):
        end = partner(code, match.end() - 1)
        if end and re.compile(r"\s*(?:noexcept\s*)?{").match(code, end + 1):
            is_template = bool(re.search(r"\btemplate\b", code[head_start(code, match.start()) : match.start()]))
            qualified = "::".join([*_namespaces(code, match.start()), match[1]])
            found.append((match[1], qualified, parameter_names(code[match.end() : end]), is_template))
    counts = collections.Counter(name for name, *_ in found)
    return [
        Declaration(name, qualified, names, "a template" if is_template else "overloaded" if counts[name] > 1 else None)
        for name, qualified, names, is_template in found
    ]


def launchable_in(text: str) -> list[Declaration]:
    return [one for one in kernels_in(text) if not one.obstacle]


def _namespaces(code: str, position: int) -> list[str]:
    opened = re.compile(r"\bnamespace\s+([\w:]+)\s*{").finditer(code, 0, position)
    return [match[1] for match in opened if (partner(code, match.end() - 1) or 0) > position]


def parameter_names(parameters: str) -> tuple[str, ...]:
    """An empty name where a parameter has none."""

    def name(parameter: str) -> str:
        words = [word for word in re.findall(r"\w+", parameter.partition("=")[0]) if word not in _QUALIFIERS]
        return words[-1] if len(words) > 1 and words[-1] not in _TYPE_WORDS else ""

    return tuple(map(name, split_at_commas(parameters, keeps_brackets=False)))


def split_at_commas(text: str, *, keeps_brackets: bool = True) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += character in "(<[{"
        if character == "," and depth == 0:
            parts.append("")
        elif depth == 0 or keeps_brackets:
            parts[-1] += character
        depth -= character in ")>]}"
    return [part.strip() for part in parts if part.strip() not in ("", "void")]
