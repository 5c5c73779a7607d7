"""Tells an error that the real torch/extension.h would give too, without compiling that, which takes a minute."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ...common.cpp_definitions import definitions_in
from ...common.cpp_text import code_only, without_directives
from ...common.errors import BuildError
from ..errors import diagnostics
from ..project import Project

_UNKNOWN = re.compile(
    r"'(?:\w*::)*(\w+)' (?:was not declared|has not been declared|is not a member|does not name|in namespace)"
    r"""|(?:identifier|member|member named|type named|type name) ['"](\w+)['"]"""
)
_OF_A_LIBRARY = re.compile(r"\b(?:at|c10|torch|std|emulator)::")
_NOT_FUNCTIONS = {"if", "for", "while", "return", "const", "auto", "sizeof", "static_cast", "reinterpret_cast"}
_NOT_FUNCTIONS |= {"int", "float", "double", "bool", "void", "unsigned", "long"}
_MISMATCH = re.compile(
    r"no matching function|call of overloaded|no match for|too (?:few|many) arguments|request for member"
    r"|c(?:annot|ould not) (?:convert|bind)|conversion from"
    r"|invalid (?:conversion|cast|initialization|operands|use of (?:non-static )?member)"
)
_OF_ITS_OWN_TEXT = re.compile(
    r"expected (?:',' or )?';' (?:before|after|at end)|expected (?:initializer|'\(') before '\w"
    r"|expected .* at end of input|a function-definition is not allowed"
    r"|conflicting declaration|redeclaration of|redefinition of|declaration of .* shadows"
)
# A lighter header only declares TensorIndex, and may not be able to print a type.
_MAY_DIFFER = re.compile(r"incomplete|<<|\bindex(?:_put_?)?\s*\(")


@dataclass(frozen=True)
class Names:
    """Those in a header, once it is preprocessed."""

    macros: frozenset[str]
    words: frozenset[str]
    global_words: frozenset[str]  # those that stand outside every namespace, class and function

    @classmethod
    def of(cls, preprocessed: str) -> "Names":
        macros = re.findall(r"^#define (\w+)", preprocessed, re.MULTILINE)
        outside = " ".join(_outside_scopes(without_directives(code_only.__wrapped__(preprocessed))))
        unqualified = re.findall(r"(?<![\w:])\w+|(?<=::)\w+(?=\s*[;,])", outside)  # the second for `using`
        return cls(frozenset(macros), frozenset(re.findall(r"\w+", preprocessed)), frozenset(unqualified))


def _outside_scopes(code: str) -> Iterator[str]:
    hides, head = [], ""  # for each open brace, whether the names inside need a qualifier
    for piece in re.split(r"([{}])", code):
        if piece == "{":
            hides.append(not re.search(r"\b(?:extern|namespace)\s*$|\benum\b[^;]*$", head[-200:]))
        elif piece == "}":
            del hides[-1:]
        elif not any(hides):
            yield piece
        head = piece


def unknown_name(error: BuildError) -> str | None:
    found = _UNKNOWN.search(diagnostics.first_error(error.log))
    return found[1] or found[2] if found else None


def is_of_linking(error: BuildError) -> bool:
    return error.line is None and "multiple definition of" in diagnostics.first_error(error.log)


def is_at_an_include(error: BuildError) -> bool:
    return bool(re.match(r"#\s*include", error.line or ""))


def lacks_a_brace(project: Project, error: BuildError) -> bool:
    is_open = any(one.code.count("{") > one.code.count("}") for one in project.all_sources)
    return is_open and "at end of input" in diagnostics.first_error(error.log)


def is_of_device_rules(error: BuildError) -> bool:
    """One of nvcc's on what kernels may call, declare or touch, which no header changes."""
    rule = re.search(
        r"__(?:host|device|global|shared|constant)__|in device code|in a device function|must have a constant value",
        diagnostics.first_error(error.log),
    )
    return bool(rule and error.line)


def are_the_same(project: Project, error: BuildError, of_nvcc: BuildError) -> bool:
    """g++ reports a missing semicolon where it belongs, and nvcc at whatever comes next."""
    if not (error.line and of_nvcc.line) or unknown_name(of_nvcc) not in (None, unknown_name(error)):
        return False
    is_syntax = all(diagnostics.first_error(one.log).startswith("expected ") for one in (error, of_nvcc))
    in_a_row = r"\s*".join(re.escape(code_only(line).strip()) for line in (error.line, of_nvcc.line))
    return error.line == of_nvcc.line or (
        is_syntax and any(re.search(in_a_row, one.code) for one in project.all_sources)
    )


def holds_with_any_header(project: Project, error: BuildError, lighter: Names, real: Names) -> bool:
    """`error` is from a build with the lighter one. Any doubt gives False."""
    code, message = "".join(one.code for one in project.all_sources), diagnostics.first_error(error.log)
    if error.line is None or "emulator::" in message or (real.macros - lighter.macros) & set(re.findall(r"\w+", code)):
        return False
    if not diagnostics.is_in_own_code(project, error.log):  # such as a type that only pybind11 itself can bind
        return False
    if "has no member named" in message or is_at_an_include(error):  # classes and folders are the same
        return True
    name = unknown_name(error)
    if not name and _OF_ITS_OWN_TEXT.match(message):
        return True
    if name and any(one not in real.words for one in re.findall(rf"\b{name}::(\w+)\s*\(", error.line)):
        return True  # the real header may have that namespace, but not this function
    if not name and _MISMATCH.match(message) and _has_all_overloads(error.line, message, project, real):
        return True
    if not name and _OF_A_LIBRARY.search(message):  # it may lack an overload, or a type's definition
        return False
    if re.search(r"\busing\s+namespace\b|\bnamespace\s+(?:at|c10|caffe2|torch|std|pybind11)\b", code):
        return name is not None and name not in real.words
    suspects, line = [name] if name else re.findall(r"\w+", error.line), error.line
    if re.match(rf"'{name}' (?:was not declared in this scope|does not name a type)", message):
        line = re.sub(rf"\w::{name}\b", "", line)  # it is the bare one that is unknown
    # A function or a constant that is unknown has a message of its own, and no tensor brings overloads into a kernel.
    calls_are_sure = not name and (message.startswith("expected ") or _is_device_code(error.line, project))
    return not any(one in real.words and _may_be_a_headers(one, line, real, calls_are_sure) for one in suspects)


def _has_all_overloads(line: str, message: str, project: Project, real: Names) -> bool:
    """A class has all of its methods, and an operator's header all of its forms. A bare name may be found anywhere."""
    statements = " ".join(
        source.code[source.code.rfind(";", 0, found.start()) + 1 : found.end()]
        for source in project.all_sources
        for found in re.finditer(re.escape(line), source.text)
    )
    calls = re.sub(r"\b(?!return|else|do\b)\w+\s+\w+\s*\(", "(", statements)  # without declarations, as dim3 grid(n)
    bare_calls = set(re.findall(r"(?<![\w.:])(?<!->)(\w+)\s*(?:<[^<>;]*>\s*)?\(", calls)) - _NOT_FUNCTIONS
    is_doubtful = _MAY_DIFFER.search(f"{message} {statements.replace('<<<', '')}")
    return bool(statements) and not is_doubtful and not bare_calls & (real.words - real.macros)


def _is_device_code(line: str, project: Project) -> bool:
    homes = [one.text for source in project.sources for one in definitions_in(source.text) if line.strip() in one.text]
    return bool(homes) and all(re.search(r"__(?:global|device)__", one.partition("{")[0]) for one in homes)


def _may_be_a_headers(name: str, line: str, real: Names, calls_are_sure: bool) -> bool:
    """Unlike a plain variable or a member, it is qualified or called, or stands as a global type or constant."""
    if name in _NOT_FUNCTIONS or name[0].isdigit():
        return False
    if re.search(rf"::\s*{name}\b", line) or (
        not calls_are_sure and re.search(rf"(?<![.\w]){name}\s*(?:<[^<>;]*>)?\(", line)
    ):
        return True
    is_a_type = re.search(rf"(?<![.\w]){name}\b(?:\s*{{|::|[<>]|[*&]?\s+[A-Za-z_])", line)
    return name in real.global_words and bool(is_a_type or (name[0].isupper() and not calls_are_sure))
