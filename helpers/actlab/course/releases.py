"""Every version of the course's files that has shipped, by its hash."""

import functools
import hashlib
import json
from pathlib import Path

from ..common.files import write_atomically
from . import location

FILE = Path(__file__).with_name("released.json")


@functools.cache
def hashes() -> dict[str, list[str]]:
    """By a file's path in the course."""
    released: dict[str, list[str]] = json.loads(FILE.read_bytes())
    return released


def has_shipped(name: str, text: str) -> bool:
    """Whether this is a version that kernels/NAME has had."""
    return _text_hash(text) in hashes().get(f"kernels/{name}", ())


def is_a_header(name: str) -> bool:
    """Whether the course has or had a header of this name in kernels/."""
    return name.endswith(".cuh") and (f"kernels/{name}" in hashes() or (location.PACKAGED / "kernels" / name).is_file())


def hashes_in(course: Path) -> dict[str, str | None]:
    """Of the files that a copy gets."""
    paths = [*sorted(course.glob("notebooks/*")), *sorted(course.glob("kernels/**/*.cu*"))]
    names = (path.relative_to(course) for path in paths if path.is_file())
    return {str(name): source_hash(course / name) for name in names if "/." not in str(name)}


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


def add_todays() -> None:
    released = dict(hashes())
    for name, own in hashes_in(location.PACKAGED).items():
        released[name] = list(dict.fromkeys([*released.get(name, []), str(own)]))
    lines = (f" {json.dumps(name)}: {json.dumps(known)}" for name, known in sorted(released.items()))
    write_atomically(FILE, ("{\n" + ",\n".join(lines) + "\n}\n").encode())
    hashes.cache_clear()
