"""Tells an error that the real torch/extension.h would give too, without compiling that, which takes a minute."""

import re
from dataclasses import dataclass

from ...common.cpp_definitions import definitions_in
from ...common.errors import BuildError
from ..errors import diagnostics
from ..project import Project

_UNKNOWN = re.compile(
    r"'(?:\w*::)*(\w+)' (?:was not declared|has not been declared|is not a member|does not name|in namespace)"
    r"""|(?:identifier|member|member named|type named|type name) ['"](\w+)['"]"""
)
_OF_A_LIBRARY = re.compile(r"\b(?:at|c10|torch|std|emulator)::")


@dataclass(frozen=True)
class Names:
    """Those in a header, once it is preprocessed."""

    macros: frozenset[str]
    words: frozenset[str]

    @classmethod
    def of(cls, preprocessed: str) -> "Names":
        macros = re.findall(r"^#define (\w+)", preprocessed, re.MULTILINE)
        return cls(frozenset(macros), frozenset(re.findall(r"\w+", preprocessed)))


def unknown_name(error: BuildError) -> str | None:
    found = _UNKNOWN.search(diagnostics.first_error(error.log))
    return found[1] or found[2] if found else None


def is_of_linking(error: BuildError) -> bool:
    return error.line is None and "multiple definition of" in diagnostics.first_error(error.log)


def holds_with_any_header(project: Project, error: BuildError, lighter: Names, real: Names) -> bool:
    """`error` is from a build with the lighter one. Any doubt gives False."""
    code, message = "".join(one.code for one in project.all_sources), diagnostics.first_error(error.log)
    if error.line is None or "emulator::" in message or (real.macros - lighter.macros) & set(re.findall(r"\w+", code)):
        return False
    if "has no member named" in message or re.match(r"#\s*include", error.line):  # classes and folders are the same
        return True
    name = unknown_name(error)
    if not name and _OF_A_LIBRARY.search(message):  # it may lack an overload, or a type's definition
        return False
    if re.search(r"\busing\s+namespace\b", code):
        return name is not None and name not in real.words
    if not name and re.match(r"expected (?:',' or )?';' (?:before|after|at end)", message):
        return True
    suspects = [name] if name else re.findall(r"\w+", error.line)
    # A function or a constant that is unknown has a message of its own, and no tensor brings overloads into a kernel.
    calls_are_sure = not name and (message.startswith("expected ") or _is_device_code(error.line, project))
    return not any(one in real.words and _may_be_a_headers(one, error.line, calls_are_sure) for one in suspects)


def _is_device_code(line: str, project: Project) -> bool:
    homes = [one.text for source in project.sources for one in definitions_in(source.text) if line.strip() in one.text]
    return bool(homes) and all(re.search(r"__(?:global|device)__", one.partition("{")[0]) for one in homes)


def _may_be_a_headers(name: str, line: str, calls_are_sure: bool) -> bool:
    """Unlike a plain variable or a member, it is qualified or called, or stands as a type."""
    if re.fullmatch(r"if|for|while|return|const|auto|int|float|double|bool|void|unsigned|long|sizeof|\d.*", name):
        return False
    if re.search(rf"::\s*{name}\b|(?<![.\w]){name}\b(?:\s*{{|::|[<>]|[*&]?\s+[A-Za-z_])", line):
        return True
    return not calls_are_sure and (name[0].isupper() or bool(re.search(rf"(?<![.\w]){name}\s*\(", line)))
