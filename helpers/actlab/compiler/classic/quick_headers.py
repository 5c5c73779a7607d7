"""Lighter versions of torch/extension.h. What one lacks is a compile error, and then the next one is tried."""

import re
from collections.abc import Iterator
from pathlib import Path

from .. import torch_paths
from ..project import Project

LEAN_TORCH = Path(__file__).with_name("lean_torch")
LEAST_TORCH = Path(__file__).with_name("least_torch")

# These would compile with at:: in place of torch::, but mean something else.
_ONLY_OF_TORCH = re.compile(r"\brequires_grad\b|\btorch\s*::\s*tensor\b")


def lighter_headers_for(project: Project) -> Iterator[tuple[Path, list[str]]]:
    """The quickest first: its folder, and the headers to include after it."""
    if not project.includes("torch/extension.h"):
        return
    if _suits_the_least(project):
        code = "".join(one.code for one in project.all_sources)
        names = sorted(set(re.findall(r"\b(?:torch|at)\s*::\s*(\w+)", code)))
        yield LEAST_TORCH, list(filter(torch_paths.has_header, (f"ATen/ops/{name}.h" for name in names)))
    yield LEAN_TORCH, []


def _suits_the_least(project: Project) -> bool:
    text = "".join(one.text for one in project.all_sources)
    bound = re.findall(r'\.def\(\s*"(\w+)"', text)
    of_the_front_end = (name for name in project.headers if name.startswith(("torch/", "pybind11/")))
    has_overloads = len(set(bound)) < len(bound)
    return all((LEAST_TORCH / name).is_file() for name in of_the_front_end) and not (
        has_overloads or _ONLY_OF_TORCH.search(text)
    )
