"""The direction of imports, the public names, and the README's examples."""

import ast
import graphlib
import re

import pytest

import actlab
from actlab.compiler.source import Source
from lessons import run_cell
from maintenance.first_screen import picture_and_verdict
from support import ROOT, python, write_files_of

PACKAGE = ROOT / "helpers/actlab"

# A module may import from its own layer and from the layers after it.
LAYERS = [
    {"__init__", "__main__", "cli", "grading", "notebook"},
    {"kernelbench"},
    {"plots"},
    {"benchmarking"},
    {"estimating"},
    {"timing"},
    {"checking"},
    {"tasks"},
    {"nn", "functional"},
    {"operators", "programs"},
    {"compiler"},
    {"emulator"},
    {"course"},
    {"common"},
]


def depth(name):
    (number,) = [number for number, layer in enumerate(LAYERS) if name in layer]
    return number


def imported_folders(path):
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
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), folder)
        for path in PACKAGE.rglob("*.py")
        for folder in imported_folders(path)
    ]
    assert ("timing", "tasks") in edges
    assert [(importer, folder) for importer, folder in edges if depth(importer) > depth(folder)] == []


def test_no_header_is_included_in_a_circle():
    files = [
        *ROOT.glob("kernels/**/*.cu*"),
        *PACKAGE.glob("emulator/runtime/*"),
        *PACKAGE.glob("emulator/include/**/*.h"),
    ]
    includes = {
        path: {(path.parent / name).resolve() for name in re.findall(r'#include "(.*)"', path.read_text())}
        for path in files
    }
    order = list(graphlib.TopologicalSorter(includes).static_order())
    assert order.index(PACKAGE / "emulator/runtime/memory.h") < order.index(PACKAGE / "emulator/runtime/launch.h")


@pytest.mark.parametrize("name", ["packs.cuh", "fast_math.cuh", "reduce.cuh", "mma.cuh", "chain.cuh"])
def test_what_a_cell_of_kernels_may_include_knows_nothing_of_pytorch(name):
    assert not re.search("torch|Tensor", Source.from_file(ROOT / "kernels" / name).code)


def test_a_header_is_at_the_top_only_if_the_docs_or_a_lesson_name_it():
    pages = [*ROOT.glob("notebooks/*.ipynb"), ROOT / "docs/helpers.md", ROOT / "docs/your_kernel.md"]
    text = "".join(page.read_text("utf-8") for page in pages)
    assert [path.name for path in ROOT.glob("kernels/*.cuh") if path.name not in text] == []


@pytest.mark.slow
def test_every_test_file_and_lesson_is_collected():
    done = python("-m", "pytest", "--nbval", "--slow", "--collect-only", "-q", "-n0", cwd=ROOT)
    files = [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("tests/**/*.py")]
    with_tests = {path for path in files if path.suffix == ".ipynb" or re.search("^def test", path.read_text(), re.M)}
    assert {ROOT / line.partition("::")[0] for line in done.stdout.splitlines() if "::" in line} == with_tests


def test_every_public_name_exists_and_is_documented():
    import actlab.notebook

    manual = (ROOT / "docs/api.md").read_text("utf-8")
    for module in (actlab, actlab.functional, actlab.nn, actlab.notebook):
        for name in module.__all__:
            assert getattr(module, name) and re.search(rf"`[\w.]*\b{name}\b", manual), name
    assert dir(actlab) == sorted(actlab.__all__)


def test_every_documented_cpp_helper_exists():
    homes = {"over_block": "reduce.cuh", "mma": "mma.cuh"}
    includes = "".join(f'#include "{name}"\n' for name in ("elementwise.cuh", "fast_math.cuh", *homes.values()))
    code = Source.from_text("all", includes, [ROOT / "kernels"]).code
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/helpers.md").read_text("utf-8"), re.MULTILINE)
    names = {name for row in rows for name in re.findall(r"(?:^|, )`(?:actlab::)?(\w+)", row)}
    assert len(names) > 20 and names <= set(re.findall(r"\w+", code))
    assert all(name in actlab.show(homes.get(name, "elementwise.cuh"), name).text for name in names)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/your_kernel.md", "docs/helpers.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files_of(page, tmp_path)
    examples = re.findall(r"```(?:python\n|c\+\+\n(?=%%cuda))(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    namespace = {}
    for example in examples:
        run_cell(example, namespace)


def test_the_readme_shows_the_verdict_that_its_kernel_gets(without_gpu):
    verdict = picture_and_verdict()[1]
    assert "line 4:  y[i] = x[i] * x[i];" in verdict and verdict in (ROOT / "README.md").read_text("utf-8")
