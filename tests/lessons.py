"""Reads the lessons, so that what is tested is what a learner sees."""

import re
from dataclasses import dataclass

import nbformat

from actlab.compiler.registration import registered_names
from actlab.notebook.magic import build_cell
from support import ROOT

LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def cells(lesson):
    return nbformat.read(lesson, as_version=4).cells


def run_cell(source, namespace):
    if source.startswith("%%cuda\n"):
        namespace.update(build_cell(source.removeprefix("%%cuda\n") + "\n"))
    else:
        exec(source, namespace)


@dataclass
class Exercise:
    name: str
    lesson: str
    imports: str
    text: str
    stub: str
    check: str

    @property
    def solution(self):
        return re.search(r"<summary>Solution</summary>\s*```c\+\+\n(.*?)\n```", self.text, re.DOTALL)[1]

    def verdict(self, answer):
        namespace = {}
        run_cell(self.imports, namespace)
        run_cell(answer, namespace)
        return eval(self.check, namespace)


def exercises():
    for lesson in LESSONS:
        every = cells(lesson)
        first = next(cell.source for cell in every if cell.cell_type == "code")
        imports = "\n".join(line for line in first.splitlines() if line.startswith(("import", "from")))
        for before, cell, after in zip(every, every[1:], every[2:], strict=False):
            if "exercise" in cell.metadata.get("tags", []):
                name = (registered_names(cell.source) or re.findall(r"void (\w+)", cell.source))[0]
                definitions = [
                    one.source for one in every if one.source.startswith(f"def {name.removesuffix('_kernel')}(")
                ]
                yield Exercise(
                    f"{lesson.name[:2]}-{name}",
                    lesson.name,
                    "\n".join([imports, *definitions[: name.endswith("_kernel")]]),
                    before.source,
                    cell.source,
                    after.source,
                )
