"""What a learner's operator is called in an exported program, and in torch.compile's caches."""

import shutil

import pytest
import torch

import actlab
from actlab.compiler.extension import Extension
from actlab.compiler.project import of_file, of_source
from actlab.compiler.source import Source
from actlab.course import location
from actlab.notebook.magic import build_cell
from actlab.operators import former_names, names
from support import ROOT, python, scaling_source, write_scaling_file

SCHEMA = torch._C.parse_schema("scale(Tensor x) -> Tensor")


class Calling(torch.nn.Module):
    def __init__(self, operator):
        super().__init__()
        self.operator = operator

    def forward(self, x):
        return self.operator(x)


@pytest.fixture
def kernels(tmp_path, monkeypatch, without_gpu):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels/factor.cuh").write_text("constexpr float factor = 2;\n")
    file = write_scaling_file(tmp_path / "kernels/mine.cu", "factor")
    file.write_text(f'#include "factor.cuh"\n{file.read_text()}')
    return file.parent


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def called_in(graph):
    (node,) = (node for node in graph.nodes if "actlab" in str(node.target) and node.op == "call_function")
    return node.target.namespace


@pytest.mark.parametrize(
    ("file", "old", "new", "is_the_same"),
    [
        ("packs.cuh", "// Packs:", "// My notes.\n// Packs:", True),
        ("detail/loop.cuh", "threads_per_block = 128", "threads_per_block = 64", False),
        ("mine.cu", "  return y;", "\treturn /* mine */ y;", True),
        ("mine.cu", "factor * x[i]", "factor + x[i]", False),
        ("factor.cuh", "= 2", "= 3", False),
    ],
)
def test_only_the_learners_own_code_names_an_exported_operator(kernels, file, old, new, is_the_same):
    before = names.for_export(of_file(kernels / "mine.cu", []), SCHEMA, None)
    edit(kernels / file, old, new)
    assert (names.for_export(of_file(kernels / "mine.cu", []), SCHEMA, None) == before) is is_the_same


def test_a_program_of_fce2866_is_not_served_by_a_build_with_an_edited_header(kernels):
    def former_name():
        return former_names.namespace(Extension(lambda: of_file(kernels / "mine.cu", []), checked=True), "scale", None)

    before = former_name()
    edit(kernels / "packs.cuh", "// Packs:", "// My notes.\n// Packs:")
    assert former_name() == before
    edit(kernels / "packs.cuh", "pack_size = 16 /", "pack_size = 32 /")
    assert former_name() != before


def test_an_upgrade_of_the_headers_changes_no_name(kernels, monkeypatch):
    before = [names.for_export(of_file(kernels / f"{file}.cu", []), SCHEMA, None) for file in ("mine", "relu")]
    edit(kernels / "detail/loop.cuh", "threads_per_block = 128", "threads_per_block = 64")
    monkeypatch.setattr(location, "PACKAGED", kernels.parent)
    assert [names.for_export(of_file(kernels / f"{file}.cu", []), SCHEMA, None) for file in ("mine", "relu")] == before


def test_a_fake_counts_by_its_source_and_not_by_its_name_or_bytecode(kernels):
    def one(x):
        return x.new_empty(3)

    @(lambda function: function)
    def same(x):  # with a comment
        return x.new_empty(3)

    def other(x):
        return x.new_empty(4)

    same.__code__ = same.__code__.replace(co_consts=(*same.__code__.co_consts, "as another Python might"))
    fakes = [None, *(names.Fake(function, names.text_of(function)) for function in (one, same, other))]
    found = [names.for_export(of_file(kernels / "mine.cu", []), SCHEMA, fake) for fake in fakes]
    assert found[1] == found[2] and len(set(found)) == 3


@pytest.mark.slow
def test_a_program_opens_after_a_comment_was_added_to_a_header(kernels):
    edit(kernels / "factor.cuh", "= 2", "= 5")
    program = torch.export.export(Calling(actlab.load("mine").scale), (torch.ones(2),))
    torch.export.save(program.run_decompositions({}), "program.pt2")
    edit(kernels / "packs.cuh", "// Packs:", "// My notes.\n// Packs:")
    code = "import actlab, torch; actlab.load('mine'); print(torch.export.load('program.pt2').module()(torch.ones(2)))"
    done = python("-c", code)
    assert done.stdout == "tensor([5., 5.])\n", done.stderr


def test_in_a_checkout_with_an_edited_header_each_build_is_traced_as_itself(kernels, monkeypatch):
    monkeypatch.setattr(location, "PACKAGED", kernels.parent)
    edit(kernels / "mine.cu", "factor * x[i]", "pack_size<float> * x[i]")
    old = actlab.load("mine").scale
    edit(kernels / "packs.cuh", "pack_size = 16 /", "pack_size = 32 /")
    new, x, compiled_as = actlab.load("mine").scale, torch.ones(1), []

    def backend(module, _):
        compiled_as.append(called_in(module.graph))
        return module

    for operator, wanted in ((old, 4), (new, 8)):
        program = torch.export.export(Calling(operator), (x,))
        assert program.module()(x) == torch.compile(Calling(operator), backend=backend, fullgraph=True)(x) == wanted
    assert old._exported is new._exported
    # Inductor's cache goes by these names, so none of them may be the one that outlives an upgrade.
    assert len({*compiled_as, names.for_export(old.extension.project, SCHEMA, None)}) == 3


def test_a_strict_export_has_the_lasting_name_too(without_gpu):
    scale = build_cell(scaling_source())["scale"]
    program = torch.export.export(Calling(scale), (torch.ones(2),), strict=True)
    assert called_in(program.graph) == names.for_export(scale.extension.project, SCHEMA, None)


def test_a_pickle_of_another_python_says_what_to_declare_and_guesses_nothing(without_gpu):
    def fake(x):
        return x.new_empty(x.shape)

    scale = build_cell(scaling_source("11.0f"))["scale"]
    scale.register_fake(fake)
    unpickle, (_, checked, _, fakes, texts) = scale.__reduce__()[1][0].__reduce__()
    elsewhere = of_source(Source.from_text("cell", f"{scale.source.files['cell']}// again", [ROOT / "kernels"]))
    with pytest.warns(UserWarning, match=r"(?s)Python 3\.9.*@scale\.register_fake.*return x\.new_empty\(x\.shape\)"):
        opened = unpickle(elsewhere.to_plain(), checked, (3, 9), fakes, texts).scale
    assert opened(torch.ones(1)) == 11
    with pytest.raises(RuntimeError, match=r"Python 3\.9.*@scale\.register_fake"):
        opened(torch.ones(1, device="meta"))
    opened.register_fake(fake)
    assert opened(torch.ones(1, device="meta")).shape == (1,) and opened._exported is scale._exported
