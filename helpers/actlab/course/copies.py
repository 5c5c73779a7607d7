"""Lays out a learner's copy of the course, and renews in it what they never changed."""

import functools
import itertools
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..common.files import write_atomically
from ..common.progress import tell
from . import location, releases

# Of a .cu file of the learner's: where it lies, and where it lies in a trial folder with today's headers.
StillWorks = Callable[[Path, Path], bool]


@dataclass
class Outcome:
    """Files by their path in the copy."""

    copied: list[str] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)  # unchanged, and no longer part of the course
    kept: list[str] = field(default_factory=list)
    kept_but_revised: list[str] = field(default_factory=list)  # of those kept: the course's own has had other versions
    moved: list[str] = field(default_factory=list)  # the learner's own, which need the headers of before
    backup: Path | None = None  # holds the renewed and retired files as they were, with their outputs
    old_kernels: Path | None = None  # holds all of kernels/ as it was

    @property
    def is_outdated(self) -> bool:
        return bool(self.renewed or self.retired)


def update(root: Path, still_works: StillWorks) -> Outcome:
    if root.exists() and not root.is_dir():
        raise NotADirectoryError(f"{root} is a file: give a folder")
    outcome = survey(root)
    if any(name.endswith(".cuh") for name in (*outcome.renewed, *outcome.retired)):
        _keep_old_kernels(root, outcome, still_works)
    if outcome.is_outdated:
        (root / ".replaced").mkdir(exist_ok=True)
        outcome.backup = Path(tempfile.mkdtemp(prefix="", dir=root / ".replaced"))
        for name in (*outcome.renewed, *outcome.retired):
            write_atomically(outcome.backup / name, (root / name).read_bytes())
    for name in (*outcome.moved, *outcome.retired):
        (root / name).unlink()
    for name in (*outcome.copied, *outcome.renewed):
        write_atomically(root / name, (location.PACKAGED / name).read_bytes())
    return outcome


def survey(root: Path) -> Outcome:
    """What `update` would do, short of moving the learner's own files."""
    todays, outcome = releases.hashes_in(location.PACKAGED), Outcome()
    for name in dict.fromkeys([*todays, *releases.hashes()]):
        copy, earlier = root / name, set(releases.hashes().get(name, ())) - {todays.get(name)}
        own = releases.source_hash(copy) if copy.is_file() else None
        if not os.path.lexists(copy):
            outcome.copied += [name] if name in todays else []
        elif own in earlier and not copy.is_symlink():
            (outcome.renewed if name in todays else outcome.retired).append(name)
        elif name not in todays or own != todays[name]:
            outcome.kept.append(name)
            outcome.kept_but_revised += [name] if earlier else []
    return outcome


def _keep_old_kernels(root: Path, outcome: Outcome, still_works: StillWorks) -> None:
    """Headers come as a set. So one that was edited leaves with the old ones, and so does a file that needs those."""
    kernels = root / "kernels"
    added = [path for path in sorted(kernels.rglob("*.cu*")) if str(path.relative_to(root)) not in releases.hashes()]
    added = [path for path in added if path.is_file() and ".ipynb_checkpoints" not in path.parts]
    own = [*(root / name for name in outcome.kept if name.startswith("kernels/")), *added]
    own = [path for path in dict.fromkeys(own) if path.is_file()]
    if not own:
        return
    headers = [path for path in own if releases.is_a_header(str(path.relative_to(kernels)))]
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "kernels")
        shutil.copytree(location.PACKAGED / "kernels", trial)
        for path in set(own) - set(headers):
            write_atomically(trial / path.relative_to(kernels), path.read_bytes())
        files = [one for one in own if one.suffix == ".cu" and not still_works(one, trial / one.relative_to(kernels))]
    folders = (root / f"kernels-before-renewal{f'-{count}' * (count > 1)}" for count in itertools.count(1))
    outcome.old_kernels = next(folder for folder in folders if not os.path.lexists(folder))
    shutil.copytree(kernels, outcome.old_kernels, symlinks=True)
    outcome.moved = sorted(str(path.relative_to(root)) for path in [*headers, *files])
    outcome.copied += [name for name in outcome.moved if (location.PACKAGED / name).is_file()]
    outcome.kept = [name for name in outcome.kept if name not in outcome.moved]
    outcome.kept_but_revised = [name for name in outcome.kept_but_revised if name in outcome.kept]


def how_to_renew(root: Path) -> str | None:
    """None unless that copy is from an earlier release."""
    if root == location.PACKAGED or not survey(root).is_outdated:
        return None
    return f"This copy of the course is from an earlier release. To renew it: actlab lab {shlex.quote(str(root))}"


@functools.cache
def tell_once_if_outdated(root: Path) -> None:
    if advice := how_to_renew(root):
        tell(advice)
