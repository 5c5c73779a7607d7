"""Lays the course out as Sphinx wants it, with the same relative links as in the checkout."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import nbformat


def lay_out(course: Path, pages: Path) -> None:
    shutil.copytree(course / "docs", pages / "docs")
    for folder in ("notebooks", "kernels/detail"):
        (pages / folder).mkdir(parents=True)
    shutil.copy(course / "notebooks/glossary.md", pages / "notebooks")
    for path in course.glob("notebooks/*.ipynb"):
        nbformat.write(_lesson(path), pages / "notebooks" / path.name)
    files = [*sorted(course.glob("kernels/*.cu*")), *sorted(course.glob("kernels/detail/*.cuh"))]
    kernels = {path.relative_to(course / "kernels"): path.read_text("utf-8") for path in files}
    for name, text in kernels.items():  # a link to relu.cu then finds the page of that name
        _write(pages / f"kernels/{name}.md", f"# {name}", f"````cuda\n{text}````")
    _write(pages / "kernels/index.md", "# Kernel files", _contents(f"{name}.md" for name in kernels))

    readme = (course / "README.md").read_text("utf-8")
    lessons = sorted(f"notebooks/{path.name}" for path in course.glob("notebooks/[0-9]*.ipynb"))
    manual = re.findall(r"^\| \[.*?\]\((docs/\w+\.md)\)", readme, re.MULTILINE)  # in the order of its table
    _write(
        pages / "index.md",
        readme,
        _contents(lessons, ":hidden:", ":caption: Lessons"),
        _contents(
            ["notebooks/appendix_cpp", "notebooks/glossary", "kernels/index"], ":hidden:", ":caption: To look up"
        ),
        _contents(manual, ":hidden:", ":caption: Manual"),
    )


def _lesson(path: Path) -> nbformat.NotebookNode:
    notebook: nbformat.NotebookNode = nbformat.read(path, as_version=4)
    notebook.metadata.language_info.pygments_lexer = "cell"
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"(\]\([\w./]*#)([^)]+)", lambda link: link[1] + _myst_anchor(link[2]), cell.source)
            cell.source = cell.source.replace("```c++\n%%cuda", "```cell\n%%cuda")
    return notebook


def _myst_anchor(anchor: str) -> str:
    """Jupyter's anchors keep a heading's capitals and punctuation, and MyST's do not."""
    return re.sub(r"[^\w-]", "", anchor.lower())


def _contents(pages: Iterable[str], *options: str) -> str:
    return "\n".join(["```{toctree}", ":maxdepth: 1", *options, "", *pages, "```"])


def _write(path: Path, *parts: str) -> None:
    path.write_text("\n\n".join(parts) + "\n", "utf-8")
