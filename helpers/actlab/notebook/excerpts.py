"""Excerpts of the real kernel files, and of what nvcc makes of them."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from ..common.cpp_text import code_only, partner
from ..common.errors import with_short_errors
from ..compiler.source import Source, read_text
from ..course import location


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
    path = location.kernel_file(file)
    if not names:
        return Excerpt(f"{path.parent.name}/{path.name}", read_text(path).rstrip())
    texts = Source.from_file(path, [location.current() / "kernels"]).files
    definitions = {name: _definitions(text) for name, text in texts.items()}
    homes = [next((file for file in definitions if name in definitions[file]), None) for name in names]
    parts = []
    for name, home in zip(names, homes, strict=True):
        if home is None:
            raise ValueError(
                f"{path.name} defines no {name!r}; it defines {', '.join(next(iter(definitions.values())))}"
            )
        parts.append("\n".join(definitions[home][name]))
    return Excerpt(", ".join(f"{path.parent.name}/{home}" for home in dict.fromkeys(homes)), "\n\n".join(parts))


def _definitions(text: str) -> dict[str, list[str]]:
    """The file's top-level pieces by name, each with the comment right above it."""
    code = re.sub(r"\bnamespace +\w* *{|\busing +\w+::.*;", lambda found: " " * len(found[0]), code_only(text))
    found: dict[str, list[str]] = {}
    position = 0
    while piece := re.compile(r"#(?:\\\n|.)*|[A-Z_]+\(.*\)(?=\s*?$)|[^\s#}][^{;]*[{;]", re.MULTILINE).search(
        code, position
    ):
        head, position = piece[0], piece.end()
        if head.endswith("{") and not head.startswith("#"):
            position = (partner(code, position - 1) or len(code)) + 1
            position += code[position : position + 1] == ";"
        without_template = re.sub(r"^template\s*<.*>|__launch_bounds__\(.*?\)", "", head)
        name = re.search(r"(?:struct|#define|using)\s+(\w+)|^[^#]*?(\w+)\s*[(=]", without_template)
        comment = re.search(r"(?:^//.*\n)*\Z", text[: piece.start()], re.MULTILINE)
        if name:
            found.setdefault(name[1] or name[2], []).append(
                (comment[0] if comment else "") + text[piece.start() : position]
            )
    return found
