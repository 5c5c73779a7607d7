"""The build cache: one folder a build, whole or absent, shared safely between processes."""

import atexit
import contextlib
import fcntl
import functools
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ..common.errors import shorten_interrupt

SIZE_LIMIT = 2 << 30
_LARGE = 1 << 24
_MANIFEST = "manifest.json"  # written last: a folder without it is a failed or interrupted build
_ENTRY = re.compile(r"build-([0-9a-f]{16})(-discarded-\w+)?")
_uncounted: dict[Path, int] = {}  # bytes, by cache


def folder() -> Path:
    if chosen := os.environ.get("ACTLAB_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "actlab"


def is_writable(root: Path) -> bool:
    try:
        (root / "locks").mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(root, os.W_OK) and os.access(root / "locks", os.W_OK)


@functools.cache
def _temporary_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="actlab-"))
    (root / "locks").mkdir()
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def find(key: str) -> Path | None:
    return _sound_product(folder() / f"build-{key}")


def get(key: str, make: Callable[[Path], Path], *, is_inner: bool = False) -> Path:
    """The file stored under `key`. If there is no sound one, `make(empty folder)` builds it.

    `make` may get an inner file in turn, and the `make` of that one nothing.
    """
    if product := find(key):
        return product
    root = folder() if is_writable(folder()) else _temporary_root()
    entry = root / f"build-{key}"
    with _locked(root / "locks" / ("inner-" * is_inner + key[:2])):
        if product := _sound_product(entry):
            return product
        _discard(entry)
        entry.mkdir()
        try:
            product = make(entry)
            manifest = {"product": product.name, "crc32": _crc32(product)}
            (entry / _MANIFEST).write_text(json.dumps(manifest))
        except KeyboardInterrupt as interrupt:
            shorten_interrupt(interrupt, "the build was stopped, and starts afresh the next time.")
            raise
        finally:
            _make_room(root, _entry_size(entry))
    return product


def size(root: Path) -> int:
    return sum(map(_entry_size, _entries(root)))


def _sound_product(entry: Path) -> Path | None:
    try:
        manifest = json.loads((entry / _MANIFEST).read_text())
        product: Path = entry / manifest["product"]
        if _crc32_unless_known(product) != manifest["crc32"]:
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    with contextlib.suppress(OSError):
        entry.touch()  # eviction goes by last use
    return product


def _crc32_unless_known(path: Path) -> int:
    """Every build asks for a precompiled header, which is read once for as long as it stays the same file."""
    now = path.stat()
    return _crc32(path) if now.st_size < _LARGE else _crc32_of_version(path, now.st_ino, now.st_ctime_ns)


@functools.lru_cache(maxsize=16)
def _crc32_of_version(path: Path, *_: int) -> int:
    return _crc32(path)


def _crc32(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 16):  # a precompiled header has hundreds of megabytes
            total = zlib.crc32(piece, total)
    return total


@contextlib.contextmanager
def _locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    # The system drops an flock when its process dies. Keys share 256 lock files that are never
    # deleted, since deleting one races with whoever is opening it. Inner builds have 256 of their own.
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing would not do, if a forked child still has the file


def _discard(entry: Path) -> None:
    # Renamed first: the compiler of a killed build may still be writing in there.
    with contextlib.suppress(FileNotFoundError):
        name = entry.name.partition("-discarded-")[0]
        shutil.rmtree(entry.rename(entry.with_name(f"{name}-discarded-{uuid.uuid4().hex}")), ignore_errors=True)


def _entries(root: Path) -> list[Path]:
    return [entry for entry in root.glob("build-*") if _ENTRY.fullmatch(entry.name)]


def _entry_size(entry: Path) -> int:
    try:
        with os.scandir(entry) as files:
            return sum(file.stat(follow_symlinks=False).st_size for file in files)
    except OSError:
        return 0


def _last_use(entry: Path) -> float:
    try:
        return entry.stat().st_mtime
    except OSError:
        return 0


def _make_room(root: Path, added: int) -> None:
    """Adding up a full cache takes longer than a small build, so it waits until this process has added a hundredth."""
    _uncounted[root] = _uncounted.get(root, SIZE_LIMIT) + added
    if _uncounted[root] > SIZE_LIMIT // 100:
        _uncounted[root] = 0
        _evict(root)


def _evict(root: Path) -> None:
    total = 0
    for entry in sorted(_entries(root), key=_last_use, reverse=True):
        total += _entry_size(entry)
        if total > SIZE_LIMIT:
            outer, inner = (root / "locks" / (kind + entry.name.split("-")[1][:2]) for kind in ("", "inner-"))
            with contextlib.suppress(OSError), _locked(outer, wait=False), _locked(inner, wait=False):
                _discard(entry)
