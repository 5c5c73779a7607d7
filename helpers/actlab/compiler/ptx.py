"""What CUDA's compiler makes of a project's device code."""

import re

from ..emulator import card
from . import nvcc, nvrtc, toolchain
from .project import Kind, Project

Line = tuple[str, int]  # file and number

_PLACE_OR_ACCESS = re.compile(
    r"^\s*\.loc\s+(?P<file>\d+) (?P<line>\d+)"
    r"|\b(?P<verb>ld|st)(?!\.(?:param|local|shared|const))(?:\.[\w:]+)*?\.v(?P<count>\d)\.[a-z]+(?P<bits>\d+)"
    r"|\b(?P<word_verb>ld|st)(?!\.(?:param|local|shared|const))(?:\.[\w:]+)*?\.[a-z]+(?P<word_bits>\d+)\s",
    re.MULTILINE,
)


def assembly_of(project: Project) -> str | None:
    """None if neither NVRTC nor nvcc can be asked."""
    if project.kind is Kind.KERNELS and nvrtc.version():
        return nvrtc.compile_for(project, f"compute_{card.CAPABILITY}")[0].decode()
    return nvcc.ptx(project.sources[0]) if toolchain.find_nvcc() else None


def access_widths(assembly: str) -> set[tuple[Line, bool, int]]:
    """Of each load and store that may go to global memory: its line, whether it writes, and its bytes."""
    files = {number: path.rpartition("/")[2] for number, path in re.findall(r'\.file\s+(\d+) "(.*?)"', assembly)}
    found, line = set(), ("", 0)
    for match in _PLACE_OR_ACCESS.finditer(assembly):
        if match["file"]:
            line = files.get(match["file"], ""), int(match["line"])
        else:
            bits = int(match["count"] or 1) * int(match["bits"] or match["word_bits"])
            found.add((line, (match["verb"] or match["word_verb"]) == "st", bits // 8))
    return found
