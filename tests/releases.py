"""What users of each release may have kept, as tests/released/pin.py stored it."""

import json

import nbformat
import pytest

from support import ROOT

RELEASES = sorted(path.parent for path in ROOT.glob("tests/released/*/course.json"))
FIRST, LATEST = RELEASES  # whose names sort by age
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def course_of(release):
    """Each file's text, or for a lesson its cells as [type, source]."""
    return json.loads((release / "course.json").read_bytes())


def learners():
    """What a learner wrote with the latest release: a cell, its register_fake, and files that they added or edited."""
    return json.loads((LATEST / "learner.json").read_bytes())


def lay_out_learners_files(root):
    for name, text in learners()["files"].items():
        (root / name).write_text(text, "utf-8")
    return root


def lay_out_course(release, root):
    """A learner's copy of that release, with lessons that were never run."""
    new_cell = {"code": nbformat.v4.new_code_cell, "markdown": nbformat.v4.new_markdown_cell}
    for name, content in course_of(release).items():
        if not isinstance(content, str):
            cells = [new_cell[kind](source) for kind, source in content]
            content = nbformat.writes(nbformat.v4.new_notebook(cells=cells))
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, "utf-8")
    return root
