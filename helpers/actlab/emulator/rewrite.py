"""Turns CUDA's own syntax into C++ that the shim headers serve, keeping every line number."""

import functools
import re
from collections.abc import Iterator

from ..common.cpp_text import Edit, apply_edits, code_only, partner
from .arch_macro import with_device_branches
from .instrumentation import C_FUNCTION, INSTRUMENTS
from .program_text import declared_variables, named_allocations

INLINE_PTX = "emulator_inline_ptx"  # declared nowhere, so the compiler stops at it

# As source.py inlines it, where it comes before any code of the file's own.
_LEADING_HEADER = re.compile(
    r'#line 1 (".*")\n(?:(?://.*)?\n)*(?P<header>#ifndef ACTLAB_ONCE(?s:.*?)\n)(?=#line \d+ \1\n)'
)
_NAME_BACKWARDS = re.compile(r"[\s\\]*\w+")
_SCOPE_BACKWARDS = re.compile(r"\s*(::|##)")
_KEYWORDS = {"else", "return", "do"}
_SHARED = re.compile(r"(?:\b(?:static|extern|volatile|__device__|(?:__align__|alignas)\([^()]*\))\s*)*\b__shared__\b")
_DECLARATOR = re.compile(r"(\w+)\s*(?:\[[^\]]*\]\s*)*(?:__attribute__\s*\(\(.*?\)\)\s*)?(?:,|$)")

_HOST = "::c10::Device(::c10::kCPU, 0)"
_RENAMES = [
    # Host code must believe that CPU tensors are on a GPU, or it would take its fall-back.
    (r"\bis_cuda\b(?=\s*\()", "is_cpu"),
    (r"\bis_cpu\b(?=\s*\()", "is_cuda"),
    (r"\btype(?=\s*\(\s*\)\s*\.\s*is_cuda\b)", "device"),  # what the old x.type() returns has no is_cpu
    (r"(?<=::)kCUDA\b", "kCPU"),
    (r"(?<=DeviceType::)CUDA\b", "CPU"),
    (r"(?<=\.)cuda(?=\s*\(\s*\))", "cpu"),
    # What is really meant for the CPU asks for it by an index (see memory_spaces.py).
    (r"(?<=\.)cpu\s*\(\s*\)", f"to({_HOST})"),
    (r"[(,]\s*(?P<span>(?:torch|at|c10)::kCPU)\s*(?:\)|,(?!\s*-?\d))", _HOST),
    (r"[!=]=\s*(?:\w+::)+\bk(?P<span>CPU)\b", "CUDA"),
    (r"\b(?:STABLE_)?TORCH_LIBRARY_IMPL\s*\(\s*\w+\s*,\s*(?P<span>CUDA)\b", "CPU"),
    (r"\b(?:STABLE_)?TORCH_LIBRARY_IMPL\s*\(\s*\w+\s*,\s*(?P<span>CPU)\b", "CUDA"),
]


def rewrite(text: str, *, fast_math: bool = False, is_a_program: bool = False) -> str:
    start, end = found.span("header") if (found := _LEADING_HEADER.match(text)) else (0, 0)
    return text[:start] + "".join(_rewritten(part, fast_math, is_a_program) for part in (text[start:end], text[end:]))


@functools.lru_cache(maxsize=16)  # the header is most of a cell, and the same in the next one
def _rewritten(text: str, fast_math: bool, is_a_program: bool) -> str:
    text = with_device_branches(text)
    finders = [declared_variables, named_allocations] if is_a_program else [_renames]
    finders += [_inline_assembly, _words_of_nvcc, _printing, _shared_variables, _launches, _null_arguments]
    for find_edits in [*finders, *([_fast_powers] if fast_math else []), *INSTRUMENTS]:
        text = apply_edits(text, list(find_edits(text, code_only(text))))
    return text


def rewrite_host(text: str) -> str:
    """For a file that nvcc would not see, in which CUDA's syntax must stay an error."""
    return apply_edits(text, list(_renames(text, code_only(text))))


def _words_of_nvcc(text: str, code: str) -> Iterator[Edit]:
    """Not macros, because the standard library has the first inside attributes, and PyTorch asks for the others."""
    for match in re.finditer(r"(?<!\()\b(__noinline__)\b|\b__(?:CUDACC|NVCC)__\b", code):
        yield *match.span(), "__attribute__((noinline))" if match[1] else "EMULATOR_ARCH"


def _printing(text: str, code: str) -> Iterator[Edit]:
    for match in re.finditer(rf"{C_FUNCTION}printf(?=\s*\()", code):
        yield *match.span(), "emulator_printf"


def _fast_powers(text: str, code: str) -> Iterator[Edit]:
    """Of all that --use_fast_math replaces, only these change more than the last bits."""
    for match in re.finditer(rf"{C_FUNCTION}(powf?)(?=\s*\()", code):
        yield *match.span(), f"::emulator::fast_{match[1]}"


def _inline_assembly(text: str, code: str) -> Iterator[Edit]:
    for match in re.finditer(r"\b(?:asm|__asm|__asm__)\b\s*(?:volatile|__volatile__)?\s*\(", code):
        if (end := partner(code, match.end() - 1)) is not None:
            # No error here, since the preprocessor may drop it with a branch meant only for a GPU.
            yield match.start(), end + 1, INLINE_PTX


def _renames(text: str, code: str) -> Iterator[Edit]:
    for pattern, replacement in _RENAMES:
        for match in re.finditer(pattern, code):
            yield *match.span(match.lastgroup or 0), replacement


def _shared_variables(text: str, code: str) -> Iterator[Edit]:
    """`__shared__ float a[8];` becomes a reference to memory whose bounds the runtime knows."""
    for number, match in enumerate(_SHARED.finditer(code)):
        body = re.compile(r"[^;{]*{").match(code, match.end())  # of a struct or a union that is declared right here
        end = code.find(";", (body and partner(code, body.end() - 1)) or match.end())
        if end < 0:
            continue
        declaration = " ".join(code[match.end() : end].replace("\\\n", " ").split())
        declaration = re.sub(r"\b(?:__align__|alignas)\((?:[^()]|\([^()]*\))*\)", "", declaration)
        names = _DECLARATOR.findall(_without_template_arguments(declaration.rpartition("}")[2]))
        holder = "_".join(["emulator_shared", *names, str(number)])
        if "extern" in match[0]:
            declaration = re.sub(r"\[\s*\]", "[1 << 20]", declaration)
            getters = [f"::emulator::dynamic_shared<decltype({holder}::{name})>()" for name in names]
        else:
            getters = [
                f'::emulator::shared<decltype({holder}::{name}), {holder}, {index}>("__shared__ {name}")'
                for index, name in enumerate(names)
            ]
        references = "; ".join(f"auto& {name} = {getter}" for name, getter in zip(names, getters, strict=True))
        yield match.start(), end, f"struct {holder} {{ {declaration}; }}; {references}"


def _without_template_arguments(declaration: str) -> str:
    while (shorter := re.sub(r"(?<=\w)<[^<>\[\]]*>", " ", declaration)) != declaration:
        declaration = shorter
    return declaration


def _launches(text: str, code: str) -> Iterator[Edit]:
    """`kernel<<<config>>>(args)` becomes `launcher("kernel", a lambda, config)(args)`."""
    for match in re.finditer(r"(?<!operator)(?<!operator )<<<", code):
        start, end = _kernel_start(code, match.start()), _configuration_end(code, match.end())
        if start is None or end is None:
            continue  # the compiler reports it
        kernel = " ".join(code[start : match.start()].replace("\\\n", " ").split())
        name = kernel.partition("<")[0].strip()
        text_of_name = f"EMULATOR_TEXT({name})" if re.fullmatch(r"[\w:# ]+", name) else f'"{name}"'
        call = f"[=](const auto&... emulator_arguments) EMULATOR_UNCHECKED {{ {kernel}(emulator_arguments...); }}"
        yield start, match.end(), f"::emulator::launcher({text_of_name}, {call}, "
        yield end, end + 3, ")"


def _null_arguments(text: str, code: str) -> Iterator[Edit]:
    """A launch copies its arguments, and a copy of NULL is a number."""
    for match in re.finditer(r"::emulator::launcher\(", code):
        start = (partner(code, match.end() - 1) or len(code)) + 1
        if (bracket := re.compile(r"[\s\\]*\(").match(code, start)) and (end := partner(code, bracket.end() - 1)):
            yield from ((*null.span(), "nullptr") for null in re.compile(r"\bNULL\b").finditer(code, start, end))


def _kernel_start(code: str, end: int) -> int | None:
    position: int | None = len(code[:end].rstrip(" \t\n\\"))
    if position and code[position - 1] == ")":
        return partner(code, position - 1)
    start = None
    while position:
        if code[position - 1] == ">":
            position = _template_start(code, position - 1)
        elif code[position - 1] == "]":
            position = partner(code, position - 1)
        if position is None:
            return None
        name = _NAME_BACKWARDS.match(code[:position][::-1])
        if not name or name[0].strip()[::-1] in _KEYWORDS:
            break
        start = position - name.end()
        scope = _SCOPE_BACKWARDS.match(code[:start][::-1])
        if not scope:
            break
        position = start = start - scope.end()
    return start


def _template_start(code: str, close: int) -> int | None:
    depth, position = 0, close
    while position >= 0 and code[position] not in ";{}":
        if code[position] == ")":
            position = partner(code, position) or 0
        depth += (code[position] == ">") - (code[position] == "<")
        if depth == 0:
            return position
        position -= 1
    return None


def _configuration_end(code: str, start: int) -> int | None:
    for match in re.finditer(r">>>(?!>)|;", code[start:]):
        return None if match[0] == ";" else start + match.start()
    return None
