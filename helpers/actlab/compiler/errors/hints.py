"""Hints for the C++ that a Python programmer first writes, which compilers explain badly."""

import re

from ...common.cpp_text import code_only
from ...common.errors import BuildError
from ..source import Source

# What the faulty line looks like, what the error must mention (each compiler has its own words), and the hint.
_SLIPS = [
    (r"[\w)\]] *(\*\*|\^) *\d", "", "C++ has no operator for powers: write x * x, or powf(x, y)."),
    (r"(?<!::)\bclamp *\(", "clamp", "There is no clamp here: write min(max(x, low), high)."),
    (
        r"\b(min|max) *\((.*, *)?\d+ *[,)]",
        r"^(?!.*clamp)",
        "min and max need two numbers of one type: beside a float, write 0.0f for 0.",
    ),
    (r"#", "directive|stray|unrecognized token|'#'", "In C++, a comment starts with //."),
    (r"__global__ .*[(,] *\w+ *[,)]", "", "Each parameter needs a type, as in (const float* x, float* y, int n)."),
    (
        r"\w *\[",
        "invalid types|pointer-to-object|subscripted value",
        "Only a pointer takes an index: a tensor arrives as float* x, not as float x.",
    ),
    (
        r"\] *[-+*/]?=[^=]",
        "read-only|modifiable lvalue",
        "What a const pointer points to cannot be written: keep the value in a variable, or write to the output.",
    ),
    (r"reinterpret_cast", "casts? away", "A const pointer stays const: cast it to const float4*, or the like."),
    (
        r"[^*\s] *reinterpret_cast *<[^>]*\*",
        r"non-scalar|no suitable constructor|no viable conversion",
        "The cast gives a pointer. Put a * before it, to get what is there.",
    ),
]


def hints_for(line: str, error: str) -> list[str]:
    return [hint for in_line, in_error, hint in _SLIPS if re.search(in_line, line) and re.search(in_error, error)]


def refuse_pythons_launch(source: Source) -> None:
    """g++ takes `kernel[blocks, threads](...)` for a call of some other address, which crashes Python."""
    for file, text in source.files.items():
        code = code_only(text)
        for kernel in set(re.findall(r"\b__global__\s+void\s+(\w+)\s*\(", code)):
            if launch := re.search(rf"\b{kernel}\s*\[[^;]*?,[^;]*?\]\s*\(", code):
                line = source.quote(file, code.count("\n", 0, launch.start()) + 1)
                cure = f"in C++, a launch is written {kernel}<<<blocks, threads>>>(...)"
                raise BuildError(f"{source.name} does not build: {cure}\n{line}")


def refuse_two_indices(source: Source) -> None:
    """Compilers take `x[row, column]` for `x[column]`."""
    for file, text in source.files.items():
        code = code_only(text)
        if index := re.search(r"\b(?!(?:auto|return)\b)(\w+)\s*\[[^][(){}<>;]*,[^][(){}<>;]*\]", code):
            line = source.quote(file, code.count("\n", 0, index.start()) + 1)
            cure = f"a pointer takes one index, so work it out, as in {index[1]}[row * width + column]"
            raise BuildError(f"{source.name} does not build: {cure}\n{line}")
