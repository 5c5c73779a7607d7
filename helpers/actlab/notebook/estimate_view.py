"""An estimate as text and bars. Styles are inline and colours translucent, for untrusted notebooks and both themes."""

import html
import itertools
from collections.abc import Iterator, Sequence

from ..common.text import in_digits, printable
from ..estimating.estimate import ATTENTION, PRODUCTS, Estimate
from ..estimating.lines import Line
from ..plots.style import BLUE, GREY, RED

_CELL = "padding:1px .6em;border:none;background-color:transparent;vertical-align:middle;text-align:left"
_CODE = "font-family:monospace;white-space:pre-wrap"
_NOTICEABLE = 0.05  # of a line's count, for a waste to be named
_LEGEND = "Counts are of the whole call. Orange is waste: idle lanes, and bytes that are unused or read again."


def _text(text: str) -> str:
    return html.escape(printable(text))


def _amount(count: float, units: Sequence[str] = ("", "k", "M", "G", "T")) -> str:
    power = next((power for power in range(len(units)) if count < 999.5 * 1000**power), len(units) - 1)
    return f"{count / 1000**power:.3g} {units[power]}".strip()


def _box(width: float, colour: str, border: str = "solid") -> str:
    fill = "cc" if border == "solid" else "33"
    style = (
        f"display:inline-block;vertical-align:middle;height:.8em;width:{width:.2f}em;background-color:{colour}{fill}"
    )
    return f'<span style="{style};border:1px {border} {colour}"></span>' * bool(width > 0.02)


def _table(rows: Sequence[Sequence[str]]) -> str:
    body = "".join(
        '<tr style="background-color:transparent">'
        + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in row)
        + "</tr>"
        for row in rows
    )
    return (
        f'<div style="overflow-x:auto"><table style="margin:.5em 0;border:none;table-layout:auto">{body}</table></div>'
    )


def _unbroken(content: str) -> str:
    return f'<span style="white-space:nowrap">{content}</span>'


def _terms(guess: Estimate) -> str:
    bars = [(name, ms, RED if name == guess.limit else GREY, "dashed") for name, ms in guess.shown_terms.items()]
    bars += [("all together, estimated", guess.ms, BLUE, "dashed")]
    bars += [("measured on the card", guess.recorded_ms, BLUE, "solid")] * bool(guess.recorded_ms)
    bars += [("a copy, estimated", guess.copy_ms, GREY, "dashed")]
    longest, rows = max(ms or 0 for _, ms, _, _ in bars), []
    for name, ms, colour, border in bars:
        label = "left out" if ms is None else f"{in_digits(ms)} ms" if ms else "none"
        bar = _unbroken(f"{_box(20 * (ms or 0) / longest, colour, border)} {label}")
        rows.append([f"<b>{name}</b>" if name == guess.limit else name, bar])
    rows.insert(len(guess.shown_terms), ["", ""])
    return _table(rows)


def _wastes(line: Line) -> Iterator[str]:
    for words, part, whole in (
        ("of lanes idle", line.idle_lanes, 32 * line.instructions),
        ("of bytes unused", line.unused_bytes, line.bytes_moved),
        ("read again", line.reread_bytes, line.bytes_moved),
    ):
        if part > _NOTICEABLE * whole:
            yield f"{part / whole:.0%} {words}"
    if line.bank_conflicts:
        yield f"{_amount(line.bank_conflicts)} bank conflicts"


def _source(lines: Sequence[Line]) -> str:
    def bar(count: float, waste: float, most: float, label: str) -> str:
        boxes = _box(5 * (count - waste) / most, BLUE) + _box(5 * waste / most, RED)
        return _unbroken(f"{boxes} {label}") * bool(count)

    most_instructions, most_bytes = (
        max(1, *(one.instructions for one in lines)),
        max(1, *(one.bytes_moved for one in lines)),
    )
    rows = []
    for file, own in itertools.groupby(lines, lambda one: one.file):
        rows.append([f"<b>{one}</b>" for one in ("", _text(file), "instructions", "bytes moved", "waste")])
        for one in own:
            wasted, size = one.unused_bytes + one.reread_bytes, _amount(one.bytes_moved, ("B", "kB", "MB", "GB", "TB"))
            rows.append([
                f'<span style="opacity:.6">{one.number}</span>',
                f'<span style="{_CODE}">{_text(one.text)}</span>',
                bar(one.instructions, one.idle_lanes / 32, most_instructions, _amount(one.instructions)),
                bar(one.bytes_moved, wasted, most_bytes, size),
                ", ".join(map(_unbroken, _wastes(one))),
            ])  # fmt: skip
    return _table(rows)


def _operators(guess: Estimate) -> str:
    longest = max(ms for _, _, ms in guess.rows)
    rows = [[f"<b>{one}</b>" for one in ("operator", "launches", "share", "estimated time")]]
    for name, launches, ms in guess.rows:
        bar = _box(20 * ms / longest, GREY if name in (PRODUCTS, ATTENTION) else BLUE, "dashed")
        rows.append([_text(name), f"{launches:,}", f"{ms / guess.ms:.0%}", _unbroken(f"{bar} {in_digits(ms)} ms")])
    return _table(rows)


def as_html(guess: Estimate) -> str:
    title = f"<b>{_text(guess.name)}: an estimated {in_digits(guess.ms)} ms</b> on the {_text(guess.card)}."
    if guess.is_a_model:
        parts, small = [f"<div>{title}</div>", _operators(guess)], list(guess.notes)
    else:
        parts = [f"<div>{title} Limit: {guess.limit}.</div>", _terms(guess)]
        parts += [_source(guess.lines)] if guess.lines else []
        small = [*guess.details, *[_LEGEND] * bool(guess.lines)]
    parts += [f'<div style="margin:.4em 0">{_text(one)}</div>' for one in guess.advice.splitlines()]
    parts.append(f'<div style="opacity:.75"><small>{"<br>".join(map(_text, small))}</small></div>')
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
