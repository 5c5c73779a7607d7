"""Excerpts of the real kernel files, and of what nvcc makes of them."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from ..common.cpp_definitions import definitions_in
from ..common.errors import with_short_errors
from ..compiler import macros
from ..compiler.source import Source, read_text
from ..course import copies, location


@dataclass(frozen=True, repr=False)
class Excerpt:
    title: str
    text: str
    language: str = "cuda"

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # Inline styles and a background of its own: an untrusted notebook drops <style>, and themes differ.
        formatter = HtmlFormatter(noclasses=True, nowrap=True, style="default")
        code = pygments.highlight(self.text, get_lexer_by_name(self.language), formatter)
        frame = "border:1px solid #ccc;border-radius:4px;padding:.5em .8em;background-color:#f8f8f8;color:#111"
        text = "margin:.3em 0 0;background-color:#f8f8f8;color:#111;font-size:12px;white-space:pre;overflow-x:auto"
        return (
            f'<div style="{frame}"><small style="color:#666">{html.escape(self.title)}</small>'
            f'<pre style="{text}">{code}</pre></div>'
        )


@with_short_errors
def show(file: str | Path, *names: str) -> Excerpt:
    """The functions, structs or macros of these names in a kernel file or its headers; with no name, the whole file."""
    copies.tell_once_if_outdated(location.current())
    path = location.kernel_file(file)
    if not names:
        return Excerpt(f"{path.parent.name}/{path.name}", read_text(path).rstrip())
    texts = Source.from_file(path, [location.headers_for(path)]).files
    definitions = {name: _by_name(text) for name, text in texts.items()}
    homes = [next((file for file in definitions if name in definitions[file]), None) for name in names]
    parts = []
    for name, home in zip(names, homes, strict=True):
        if home is None:
            raise ValueError(f"{path.name} defines no {name!r}; it defines {', '.join(definitions[path.name])}")
        parts.append("\n".join(definitions[home][name]))
    title = ", ".join(f"{path.parent.name}/{home}" for home in dict.fromkeys(homes))
    return Excerpt(title, "\n\n".join(dict.fromkeys(parts)))


def _by_name(text: str) -> dict[str, list[str]]:
    """Each with the comment right above it. An operator that has no function of its own is shown by its declaration."""
    defined: dict[str, list[str]] = {}
    declared: dict[str, list[str]] = {}
    for one in definitions_in(text):
        comment = re.search(r"(?:^//.*\n)*\Z", text[: one.start], re.MULTILINE)
        whole = (comment[0] if comment else "") + one.text
        for name in one.names:
            defined.setdefault(name, []).append(whole)
        declared |= {name: [whole] for found in macros.declarations_in(one.text) for name in found.schemas}
    return defined | {name: whole for name, whole in declared.items() if name not in defined}
