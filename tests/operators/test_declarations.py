"""An operator is declared once, in its file, and what that shows is what runs."""

import shutil

import pytest
import torch

import actlab
from actlab.compiler.macros import declarations_in
from actlab.compiler.project import Target
from actlab.notebook.magic import build_cell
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


LEAK = """struct Leak {
  float by;
  int64_t times;
  template <class Real> __device__ Real operator()(Real x) const { return times * (x > 0 ? x : by * x); }
};
struct Slope {
  double by;
  int times;
  template <class Real> __device__ Real operator()(Real g, Real x) const { return times * (x > 0 ? g : by * g); }
};
ACTLAB_ELEMENTWISE(leak, "(Tensor x, float by=0.25, int times=1) -> Tensor", Leak, Slope)
"""


def test_a_schemas_numbers_fill_the_members_of_both_structs(device):
    leak, x = build_cell(LEAK)["leak"], torch.tensor([-4.0, 2], dtype=torch.float64, device=device, requires_grad=True)
    assert leak(x).tolist() == [-1, 2] and leak(x.detach().clone(), 0.5, times=3, inplace=True).tolist() == [-6, 6]
    assert torch.autograd.gradcheck(leak, (x, 0.5, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Real g, Real x", "Real g, bool x", "needs ACTLAB_ELEMENTWISE_WITH_SIGNS"),
        ("ELEMENTWISE(", "ELEMENTWISE_WITH_SIGNS(", "and no bool, needs ACTLAB_ELEMENTWISE"),
        (", int times=1", "", "one member for each number"),
        ("times=1", "times=1, bool more=False", "one member for each number"),
        ("float by;", "int by;", "a float is no int"),
        ("Leak, Slope)", "Slope, Leak)", r"operator\(\) takes \(x\)"),
        ("Leak, Slope)", "expf, logf)", "are structs"),
        ("float by=", "double by=", "write float"),
    ],
)
def test_a_declaration_that_does_not_fit_its_structs_is_refused(old, new, message, without_gpu):
    with pytest.raises(RuntimeError, match=message):
        build_cell(LEAK.replace(old, new))
