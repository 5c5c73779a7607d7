"""Splits a C++ file into its top-level definitions, and finds those of its headers that it uses."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .cpp_text import code_only, partner

# A namespace of one word is looked into. A nested one, such as actlab::dual, is one definition.
_START = re.compile(r"(?P<opening>namespace\s*\w*\s*{)|(?P<directive>#(?:\\\n|.)*)|(?P<macro>[A-Z_]+\s*\()|[^\s};]")
_ATTRIBUTE = re.compile(r"\b(?:__launch_bounds__|__attribute__|alignas|decltype)\s*\(\)")


@dataclass(frozen=True)
class Definition:
    names: frozenset[str]  # empty for what has its effect without being named, such as a registration
    start: int
    text: str
    conditions: tuple[str, ...]  # the #if, #elif and #else lines that it stands under

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", code_only("\n".join([*self.conditions, self.text]))))


@functools.lru_cache(maxsize=256)
def definitions_in(text: str) -> tuple[Definition, ...]:
    return tuple(_definitions(text, code_only(text)))


def used_by(main: str, headers: Sequence[str]) -> list[Definition]:
    """All of `main`, and what of the headers it names, directly or not. Overloads of a name count alike."""
    offered = [one for text in headers for one in definitions_in(text)]
    used = {*definitions_in(main), *(one for one in offered if not one.names)}
    new = set(used)
    while new:
        mentioned = frozenset().union(*(one.mentions for one in new))
        new = {one for one in offered if one.names & mentioned} - used
        used |= new
    return [*(one for one in offered if one in used), *definitions_in(main)]


def _definitions(text: str, code: str) -> Iterator[Definition]:
    position, conditions = 0, []
    while found := _START.search(code, position):
        start, position = found.span()
        names: Sequence[str] = []
        if found["directive"]:
            word, line = "".join(re.findall(r"\w+", found[0])[:1]), text[start:position]
            if word.startswith("if"):
                conditions.append([line])
            elif word.startswith("el") and conditions:
                conditions[-1].append(line)
            elif word == "endif":
                del conditions[-1:]
            if word.startswith(("if", "el", "endif", "include")) or found[0].split() == ["#pragma", "once"]:
                continue
            names = re.findall(r"^#\s*define\s+(\w+)\(", found[0])  # any other macro may steer a library's header
        elif found["opening"]:
            continue
        elif found["macro"]:
            position = (partner(code, position - 1) or len(code)) + 1
        else:
            head_end, position = _ends(code, start)
            names = _names(code[start:head_end])
        under = tuple(line for lines in conditions for line in lines)
        yield Definition(frozenset(names), start, text[start:position], under)


def _ends(code: str, position: int) -> tuple[int, int]:
    """Of the head of the declaration that starts there, and of all of it."""
    while found := re.compile(r"[({;]").search(code, position):
        position = found.end() if found[0] == ";" else (partner(code, found.start()) or len(code)) + 1
        if found[0] != "(":
            return found.start(), position + (found[0] == "{" and code[position : position + 1] == ";")
    return len(code), len(code)


def _names(head: str) -> list[str]:
    for brackets, left in ((r"\((?:[^()]|\(\))+\)", "()"), (r"<[^<>]*>", " ")):
        while (shorter := re.sub(brackets, left, head)) != head:
            head = shorter
    head = _ATTRIBUTE.sub("", head)
    if re.search(r"\b(?:operator|enum|static_assert|using\s+namespace)\b", head):
        return []
    if found := re.search(r"\b(?:struct|class|union|namespace)\s+(?:\w+::)*(\w+)[^()]*$|^[^=]*?(\w+)\s*\(", head):
        return [found[1] or found[2]]
    if not re.search(r"\b(?:constexpr|using)\b", head):
        return []  # any other variable may do something as it is made
    return re.findall(r"(\w+)\s*(?:\[[^=]*\]\s*)?=(?!=)", head) or re.findall(r"(\w+)\s*(?:,|$)", head)
