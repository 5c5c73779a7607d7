"""The rule by which two results agree."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actlab.checking.agreement import CLOSE, ROUGH, Expected

X = 4 * torch.arange(1.0, 257).sin()


def agrees(candidate, reference, x=X, tolerance=ROUGH):
    return not Expected(reference, [x]).differences([candidate(x)], tolerance)[0].any()


@given(power=st.integers(-25, 25), error=st.sampled_from([0, 1e-6, 1e-3, 0.05, -1]))
def test_the_verdict_does_not_depend_on_the_unit(power, error):
    def reference(x):
        return 10.0**power * x.tanh()

    verdicts = [agrees(lambda x: (1 + error) * reference(x), reference, X, one) for one in (ROUGH, CLOSE)]
    assert verdicts == [abs(error) < 1e-2, abs(error) < 1e-5]


@given(seed=st.integers(0, 1000), count=st.sampled_from([2, 100, 10_000]))
def test_a_sum_that_cancels_passes_in_any_order_but_not_with_a_term_left_out(seed, count):
    generator = torch.Generator().manual_seed(seed)
    half = 1 + torch.rand(count // 2, generator=generator)
    x = torch.cat([half, -half])[torch.randperm(count, generator=generator)]
    assert agrees(lambda x: torch.tensor(x.numpy().cumsum()[-1]), torch.sum, x, CLOSE)
    assert not agrees(lambda x: x[1:].sum(), torch.sum, x)


def test_the_wrong_side_of_a_jump_is_not_taken_for_rounding():
    assert not agrees(lambda x: x * (x >= 2), lambda x: x * (x > 2), torch.tensor([2.0, 3.0]))


@pytest.mark.parametrize(
    ("x", "got", "verdict"),
    [
        (math.nan, math.nan, True),
        (math.nan, 0.0, False),  # a NaN that came in must come out
        (-1.0, 0.0, True),  # one that the reference made is not graded
        (1.0, math.nan, False),
        (0.0, -math.inf, True),
        (0.0, math.inf, False),
        (0.0, -3e38, False),
    ],
)
def test_nan_and_infinity(x, got, verdict):
    assert agrees(lambda x: torch.tensor([got]), torch.log, torch.tensor([x])) is verdict


def test_integers_must_be_equal():
    assert not agrees(lambda x: (1000 * x).long() + 1, lambda x: (1000 * x).long(), torch.tensor([5.0005]))
