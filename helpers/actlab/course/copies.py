"""Lays out a learner's copy of the course, and renews in it what they never changed."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..common.files import write_atomically
from . import location

RELEASED = Path(__file__).with_name("released.json")  # for each file, the hashes of every version that has shipped


@dataclass
class Outcome:
    """Files by their path in the copy."""

    copied: list[str] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    kept_but_revised: list[str] = field(default_factory=list)  # of those kept: the course's own has had other versions
    backup: Path | None = None  # holds the renewed files as they were, with their outputs


def update(root: Path) -> Outcome:
    if root.exists() and not root.is_dir():
        raise NotADirectoryError(f"{root} is a file: give a folder")
    outcome = survey(root)
    if outcome.renewed:
        (root / ".replaced").mkdir(exist_ok=True)
        outcome.backup = Path(tempfile.mkdtemp(prefix="", dir=root / ".replaced"))
        for name in outcome.renewed:
            write_atomically(outcome.backup / name, (root / name).read_bytes())
    for name in (*outcome.copied, *outcome.renewed):
        write_atomically(root / name, (location.PACKAGED / name).read_bytes())
    return outcome


def survey(root: Path) -> Outcome:
    """What `update` would do."""
    released, outcome = json.loads(RELEASED.read_bytes()), Outcome()
    for name, newest in _hashes(location.PACKAGED):
        copy, earlier = root / name, set(released.get(name, ())) - {newest}
        own = source_hash(copy) if copy.is_file() else None
        if not os.path.lexists(copy):
            outcome.copied.append(name)
        elif own in earlier and not copy.is_symlink():
            outcome.renewed.append(name)
        elif own != newest:
            outcome.kept.append(name)
            outcome.kept_but_revised += [name] if earlier else []
    return outcome


def source_hash(path: Path) -> str | None:
    """The same after a lesson was run, or an editor changed the line ends. None for a file that cannot be read so."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".ipynb":
            cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
            text = json.dumps([cell for cell in cells if cell[1].strip()])  # running the last cell adds an empty one
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return _text_hash(text)


def _text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def are_as_shipped(texts: Mapping[str, str]) -> bool:
    """Whether each of these kernel files (name -> text) is a version that the course has had."""
    released = json.loads(RELEASED.read_bytes())
    return all(_text_hash(text) in released.get(f"kernels/{name}", ()) for name, text in texts.items())


def add_released_hashes(course: Path) -> None:
    released = json.loads(RELEASED.read_bytes())
    for name, own in _hashes(course):
        released[name] = list(dict.fromkeys([*released.get(name, []), own]))
    lines = (f" {json.dumps(name)}: {json.dumps(hashes)}" for name, hashes in sorted(released.items()))
    write_atomically(RELEASED, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _hashes(course: Path) -> Iterator[tuple[str, str | None]]:
    for folder in ("notebooks", "kernels"):
        for path in sorted(path for path in (course / folder).iterdir() if path.is_file()):
            yield f"{folder}/{path.name}", source_hash(path)
