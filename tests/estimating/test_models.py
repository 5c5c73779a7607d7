"""Estimates of whole models."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import actlab
from actlab.estimating import card_choice
from actlab.estimating.cards import Card, Rates
from maintenance.cards import accuracy
from maintenance.cards.language_models import Shape

SMALL = Shape("llama", 2, 1024, 2816, 8, 32000, 8, 1024)


def estimated(shape, **options):
    return actlab.estimate(shape.step, *shape.inputs_on("meta"), **options)


def launches(guess, operator):
    return sum(one.operator == operator for one in guess.parts)


def test_a_step_is_a_table_of_operators():
    step, forward = estimated(SMALL), estimated(dataclasses.replace(SMALL, has_backward=False))
    assert (launches(forward, "products"), launches(step, "products")) == (2 * 7 + 1, 3 * (2 * 7 + 1))
    assert (launches(forward, "attention"), launches(step, "attention")) == (2, 4)
    assert step.operators["products"] == pytest.approx(3 * forward.operators["products"], rel=0.15)
    assert next(iter(step.operators)) == "products" and sum(step.operators.values()) == pytest.approx(step.ms)
    assert sum(ms for _, _, ms in step.rows) == pytest.approx(step.ms)
    for text in (repr(step), step._repr_html_()):
        assert "_log_softmax" in text and "If all else took no time" in text
    assert step.plot().axes[0].get_yticklabels()[0].get_text() == "products"


def test_backward_changes_no_weight_and_a_shared_one_gets_both_gradients():
    first, second = torch.nn.Linear(64, 64, bias=False), torch.nn.Linear(64, 64, bias=False)
    weight = second.weight = first.weight
    guess = actlab.estimate(lambda x: second(first(x)).sum().backward(), torch.empty(8, 64, device="meta"))
    assert first.weight is second.weight is weight and weight.grad is None
    assert (launches(guess, "products"), launches(guess, "PyTorch's add") + launches(guess, "PyTorch's add_")) == (5, 1)


def test_weights_are_put_back_after_an_error():
    layer = torch.nn.Linear(4, 4, device="meta")
    weight = layer.weight
    with pytest.raises(RuntimeError, match="sort"):
        actlab.estimate(lambda x: layer(x).sort(), torch.empty(2, 4, device="meta"))
    assert layer.weight is weight


def test_a_branch_on_positions_is_followed_and_one_on_data_is_declined():
    def doubled_if(condition):
        return lambda x: x * 2 if condition(x) else x.sort()

    def is_counting(x):
        return (torch.arange(len(x)).diff() != 1).cumsum(0)[-1] == 0

    x = torch.empty(64, device="meta")
    assert actlab.estimate(doubled_if(is_counting), x).parts[-1].operator == "PyTorch's mul"
    for condition in (lambda x: x.long().sum() > 0, lambda x: torch.arange(64).copy_(x).sum() > 0):
        with pytest.raises(RuntimeError, match="needs a tensor's values"):
            actlab.estimate(doubled_if(condition), x)


def test_what_a_module_caches_is_put_back():
    class Caching(torch.nn.Linear):
        table = None

        def forward(self, x):
            if self.table is None:
                self.table = torch.arange(64.0).cos()
                self.register_buffer("kept", self.table + 1)
            return super().forward(x) * self.table

    module = Caching(64, 64)
    actlab.estimate(lambda: module(torch.ones(8, 64)).sum().backward())
    assert module.table is None and not hasattr(module, "kept") and module(torch.ones(8, 64)).any()


@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize("use", [lambda w: w @ w.T, actlab.functional.swish], ids=["product", "ours"])
def test_a_weight_outside_any_module_gets_no_gradient(where, use):
    weight = torch.nn.Parameter(torch.randn(64, 64, device=where))
    forward, step = (
        actlab.estimate(call) for call in (lambda: use(weight).sum(), lambda: use(weight).sum().backward())
    )
    assert len(step.parts) > len(forward.parts) + 1 and weight.grad is None


def test_an_optimizer_is_declined_and_left_as_it_was():
    module = torch.nn.Linear(8, 8)
    module(torch.ones(8)).sum().backward()
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    with pytest.raises(RuntimeError, match=r"it calls SGD\.step"):
        actlab.estimate(lambda: (optimizer.zero_grad(), module(torch.ones(8)).sum().backward(), optimizer.step()))
    assert not optimizer.state and module.bias.grad.tolist() == [1] * 8
    with pytest.raises(RuntimeError, match="LazyLinear has no weights yet"):
        actlab.estimate(torch.nn.LazyLinear(4), torch.ones(8))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_pytorchs_own_layer_has_fused_kernels_also_when_it_is_computed_again(is_reentrant):
    layer = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True, device="meta")
    model, x = torch.nn.Sequential(layer, torch.nn.RMSNorm(64, device="meta")), torch.empty(2, 16, 64, device="meta")
    plain = actlab.estimate(lambda: model(x).sum().backward())
    again = actlab.estimate(
        lambda x: checkpoint(model, x, use_reentrant=is_reentrant).sum().backward(), x.requires_grad_()
    )
    assert [launches(one, "attention") for one in (plain, again)] == [2, 3]
    assert [launches(one, "PyTorch's native_dropout") for one in (plain, again)] == [3, 6]
    with torch.inference_mode():
        assert launches(actlab.estimate(model.eval(), x.detach()), "attention") == 1
    real = torch.ones(1, 1, 2, 4)
    assert F.scaled_dot_product_attention(real, real, real).equal(real)


def product_ms(dtype, columns=4096, **options):
    a, b = (torch.empty(shape, dtype=dtype, device="meta") for shape in [(4096, 4096), (4096, columns)])
    return actlab.estimate(torch.mm, a, b, **options).ms


def test_a_product_goes_by_its_dtype_its_alignment_and_the_card():
    half, peak = product_ms(torch.float16), 2 * 4096**3 / 989e9  # by the H100's data sheet
    assert peak < half < 1.6 * peak and product_ms(torch.bfloat16) == half
    assert product_ms(torch.float32) > 10 * half and product_ms(torch.float16, 4097) > 2 * half
    assert product_ms(torch.bfloat16, card="T4") > 4 * product_ms(torch.float16, card="T4") > 40 * half


def test_causal_attention_takes_about_half():
    x = torch.empty(4, 16, 8192, 128, dtype=torch.bfloat16, device="meta")
    causal, whole = (
        actlab.estimate(F.scaled_dot_product_attention, x, x, x, is_causal=one).ms for one in (True, False)
    )
    assert 0.5 <= causal / whole < 0.6


def test_it_says_that_autocast_is_not_seen():
    assert "autocast" in repr(estimated(dataclasses.replace(SMALL, dtype=torch.float32)))
    assert "autocast" not in repr(estimated(SMALL))


def test_a_cards_rates_are_stored_and_used(tmp_path):
    card = card_choice.find("H100")
    dataclasses.replace(card, rates=Rates(100, 10, 50)).save(path := tmp_path / "card.json")
    assert Card.load(path).rates == Rates(100, 10, 50)
    assert product_ms(torch.float16, card=path) == pytest.approx(2 * 4096**3 / 100e9, rel=0.15)


@pytest.mark.slow
@pytest.mark.nvcc
def test_held_out_models_are_within_15_per_cent():
    pairs = [pair for file in accuracy.MEASURED.glob("*.json") for pair in accuracy.compare_models(file)]
    assert len(pairs) >= 8
    assert [name for name, measured, guess in pairs if abs(guess / measured - 1) > 0.15] == []
