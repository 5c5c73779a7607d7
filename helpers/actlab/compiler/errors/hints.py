"""Hints for the C++ that a Python programmer first writes, which compilers explain badly."""

import re

_UNKNOWN = "was not declared|is undefined|undeclared identifier"
# What the faulty line looks like, what the error must mention (each compiler has its own words), and the hint.
_SLIPS = [
    (r"[\w)\]] *(\*\*|\^) *\d", "", "C++ has no operator for powers: write x * x, or powf(x, y)."),
    (r"(?<!::)\bclamp *\(", "clamp", "There is no clamp here: write min(max(x, low), high)."),
    (
        r"\b(min|max) *\((.*, *)?\d+ *[,)]",
        r"^(?!.*clamp)",
        "min and max need two numbers of one type: beside a float, write 0.0f for 0.",
    ),
    (
        r"__nv_fp8_",
        "__nv_fp8_.*(undefined|not declared|not name a type|not been declared)",
        "Add the line #include <cuda_fp8.h>.",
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
    (
        r"\breturn\b *[^; ]",
        "return-statement with a value|return value type does not match|should not return a value",
        "A void function, as every kernel is, returns nothing: store the result through a pointer, as in y[i] = value;",
    ),
    (
        r"(?<![\w.])(torch|F|np|numpy|math)\.\w+",
        _UNKNOWN + "|expected|namespace name",
        "A kernel cannot call Python's modules, and works on one number at a time. CUDA has expf, logf, log1pf, sqrtf, "
        "tanhf, erff, fabsf, fmaxf and fminf, and c ? a : b for a choice.",
    ),
    (
        r"(?<![\w.])len *\(|\.(shape|size|numel|ndim)\b",
        r"'len'|\"len\"|non-class type|class type|not a structure",
        "A pointer does not know its length: pass that as one more parameter, such as int n.",
    ),
    (r"\bfor[ (]+\w+ +in\b", "", "In C++, a loop is written for (int i = 0; i < n; ++i) { ... }."),
    (
        r"^\s*(if|while) +[^( ].*:\s*$|\belif\b|^\s*else *:",
        "",
        "In C++, write if (a < b) { ... } else if (...) { ... } else { ... }.",
    ),
    (r"(?<![\w.])where *\(", "where", "In C++, where(c, a, b) is written c ? a : b."),
    (
        r"(?<![\w.])(sum|mean) *\(",
        r"""['"](sum|mean)['"]""",
        "A thread has one number at a time: add them up in a loop.",
    ),
    (
        r"\]\.\w+ *\(",
        "non-class type|class type|not a structure",
        "A number has no methods: write expf(x[i]), and so on.",
    ),
    (r"\b(inf|nan)\b", r"""['"]inf['"]""", "Infinity is written INFINITY, and NaN is written NAN."),
    (
        r"\bprintf *\(",
        "'int' to 'const char|\"int\" is incompatible",
        'In C++, text stands in double quotes: printf("hi");',
    ),
    (
        r"%",
        "operator%|integral or (unscoped )?enum|invalid operands",
        "% takes whole numbers. For floats, write fmodf(x, y).",
    ),
    (r"=.* if .* else ", "", "In C++, `a if c else b` is written c ? a : b."),
    (r"^\s*def ", "", "A kernel starts as __global__ void name(const float* x, float* y, int n) { ... }."),
    (r"\b(True|False|None)\b", "True|False|None", "In C++, those are true, false and nullptr."),
    (r"\bprint *\(", "print", 'In C++, write printf("%d %f\\n", a_whole_number, a_float);'),
    (r"\bfloat *\( +\)", "", "Infinity is written INFINITY, and NaN is written NAN."),
    (r"\w\[[^][?]*:[^][:]*\]", "expected|found ':'", "A pointer cannot be sliced: index one element at a time."),
]


def hints_for(line: str, error: str) -> list[str]:
    return [hint for in_line, in_error, hint in _SLIPS if re.search(in_line, line) and re.search(in_error, error)]
