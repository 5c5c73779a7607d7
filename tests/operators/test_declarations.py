"""An operator is declared once, in its file, and what that shows is what runs."""

import shutil

import pytest
import torch

import actlab
from actlab.compiler.macros import declarations_in
from actlab.compiler.project import Target
from actlab.operators.packaged import packaged
from support import ROOT


@pytest.mark.parametrize("file", ["relu", "leaky_relu", "selu", "swish", "fused_chain", "gated", "softmax"])
def test_python_reads_from_a_file_the_schemas_that_its_build_registers(file):
    declared = declarations_in((ROOT / f"kernels/{file}.cu").read_text())
    read = {name: torch._C.parse_schema(f"f{schema}") for one in declared for name, schema in one.schemas.items()}
    built = packaged(file, torch.device("cpu"))._extension.built(Target.EMULATOR).members
    assert {name: str(schema).partition("(")[2] for name, schema in read.items()} == {
        name: str(one._schema).partition("(")[2] for name, one in built.items()
    }


def test_an_edit_of_the_formulas_that_the_lessons_show_reaches_every_form(tmp_path, monkeypatch, device):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    monkeypatch.chdir(tmp_path)
    file, shown = tmp_path / "kernels/swish.cu", actlab.show("swish", "Swish", "SwishGradient", "swish_backward").text
    for old, new in {"x * fast_sigmoid(fmaxf(x, -88.0f))": "x + 1", "grad_y * (s + x * s * (1 - s))": "7 * x"}.items():
        assert old in shown
        file.write_text(file.read_text().replace(old, new))
    ops, x = actlab.load("swish"), torch.arange(6.0, device=device).view(2, 3).requires_grad_()
    assert torch.equal(ops.swish_backward(x.detach(), x.detach()), 7 * x)
    for form in (ops.swish, lambda x: ops.swish(x.T).T, lambda x: ops.swish(x.clone(), inplace=True)):
        assert torch.equal(form(x), x + 1)
        for incoming in (torch.ones_like(x), x.new_ones(()).expand_as(x)):
            assert torch.equal(torch.autograd.grad(form(x), x, incoming)[0], 7 * x)


@pytest.mark.slow
def test_a_backward_by_hand_takes_the_place_of_every_derived_one(tmp_path, device):
    by_hand = """
Tensor relu_backward(Tensor grad_y, Tensor signs) { return dense(grad_y); }
ACTLAB_OPERATOR(relu_backward, "(Tensor grad_y, Tensor signs) -> Tensor")
"""
    (tmp_path / "mine.cu").write_text((ROOT / "kernels/relu.cu").read_text() + by_hand)
    x = -torch.ones(2, 3, device=device).T.requires_grad_()
    assert torch.autograd.grad(actlab.load(tmp_path / "mine.cu").relu(x).sum(), x)[0].unique().tolist() == [1]
