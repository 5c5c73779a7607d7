"""The direction of imports, the public names, and the README's examples."""

import ast
import re

import pytest

from support import ROOT

PACKAGE = ROOT / "helpers/actlab"

# A module may import from its own room and from the rooms after it.
ROOMS = [
    {"__init__", "__main__", "cli", "notebook"},
    {"plots"},
    {"timing"},
    {"checking"},
    {"tasks"},
    {"nn", "functional", "_operators", "_tensor_cores", "_split_product"},
    {"build"},
    {"emulator"},
    {"_course", "_cpp_text", "_errors", "_files", "_progress"},
]


def floor(name):
    (number,) = [number for number, room in enumerate(ROOMS) if name in room]
    return number


def imported_rooms(path):
    package = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            assert not re.match(r"(from|import) actlab\b", ast.unparse(node)), (
                "import relatively, so that this test sees it"
            )
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) - node.level + 1], *filter(None, (node.module or "").split("."))]
            yield from ([*base, alias.name][0] for alias in node.names)


def test_imports_point_one_way():
    edges = [
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), room)
        for path in PACKAGE.rglob("*.py")
        for room in imported_rooms(path)
    ]
    assert ("timing", "tasks") in edges
    assert [(importer, room) for importer, room in edges if floor(importer) > floor(room)] == []


def test_every_public_name_exists_and_is_documented():
    import actlab.notebook

    manual = (ROOT / "docs/api.md").read_text("utf-8")
    for module in (actlab, actlab.functional, actlab.nn, actlab.notebook):
        for name in module.__all__:
            assert getattr(module, name) and re.search(rf"`[\w.]*\b{name}\b", manual), name
    assert dir(actlab) == sorted(actlab.__all__)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    namespace = {}
    for example in examples:
        exec(example, namespace)
