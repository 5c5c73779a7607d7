"""Just enough reading of C++ to tell code from comments and strings, and to pair brackets."""

import functools
import re

Edit = tuple[int, int, str]  # start, end, and what takes their place

_NOT_CODE = re.compile(
    r"""
    (?=[/"'\duULR])(?:  # most characters start none of these, which this finds out quickly
      //(?:\\\n|[^\n])*
    | /\*.*?\*/
    | \b(?:u8|[uUL])?R"(?P<fence>[^()\\\s]{0,16})\(.*?\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*"
    | (?P<number>\b\d(?:'?[\w.])*)   # so that the ' in 1'000 opens no character literal
    | '(?:\\.|[^'\\\n])+'
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
_PARTNER = {"(": ")", "[": "]", "{": "}", ")": "(", "]": "[", "}": "{"}


@functools.lru_cache(maxsize=128)
def code_only(text: str) -> str:
    """The text with comments and literals blanked out; every other character keeps its place."""
    return _NOT_CODE.sub(lambda m: m[0] if m["number"] else _blank(m[0]), text)


def _blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


def without_directives(code: str) -> str:
    return _DIRECTIVE.sub(lambda match: _blank(match[0]), code)


def head_start(code: str, brace: int) -> int:
    """Where the declaration starts whose body opens at `brace`."""
    return max(code.rfind(end, 0, brace) for end in ";{}") + 1


def words(text: str) -> list[str]:
    """The code between white space and comments. Literals, in which every character counts, stay whole."""
    found, position = [], 0
    for match in _NOT_CODE.finditer(text):
        found += [*text[position : match.start()].split(), *([] if match[0].startswith("/") else [match[0]])]
        position = match.end()
    return found + text[position:].split()


def partner(code: str, position: int) -> int | None:
    """Where the bracket at `position` closes, or for a closing one, where it opens."""
    bracket = code[position]
    places = range(position, len(code)) if bracket in "([{" else range(position, -1, -1)
    depth = 0
    for place in places:
        depth += (code[place] == bracket) - (code[place] == _PARTNER[bracket])
        if depth == 0:
            return place
    return None


def apply_edits(text: str, edits: list[Edit]) -> str:
    """Replaces each (start, end) span, and keeps the number of lines so that errors still point true."""
    for start, end, new in sorted(edits, reverse=True):
        old = text[start:end]
        line_break = "\\\n" if "\\\n" in old else "\n"
        text = text[:start] + new + line_break * (old.count("\n") - new.count("\n")) + text[end:]
    return text
