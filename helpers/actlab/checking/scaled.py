"""Float8 values with a scale for each group stand for their products, so another scale need not be another answer."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def is_values_and_scales(results: Sequence[Tensor]) -> bool:
    if len(results) != 2 or not all(one.is_floating_point() and one.numel() and one.dim() for one in results):
        return False
    values, scales = results
    return values.element_size() == 1 < scales.element_size() and values.shape[:-1] == scales.shape[:-1]


def are_rare_ties(got: Tensor, wanted: Tensor, differs: Tensor) -> bool:
    """Of float8 values. An error of 1e-4 before rounding turns one in 500 into its neighbour."""
    if got.dtype != wanted.dtype or differs.sum() > differs.numel() // 1000:
        return False
    own, other = (one.view(torch.uint8)[differs].int() for one in (got, wanted))
    return bool(((own - other).abs() <= 1).all() and got.float()[differs].isfinite().all())


def still_wrong(got: Sequence[Tensor], wanted: Sequence[Tensor], masks: Sequence[Tensor]) -> list[Tensor]:
    """`masks`, without the groups whose scale differs but whose products are as good."""
    bad_values, other_scale = (mask.expand(one.shape) for mask, one in zip(masks, got, strict=True))
    limits, width, count = torch.finfo(got[0].dtype), got[0].shape[-1], got[1].shape[-1]

    def in_groups(values: Tensor, length: int) -> Tensor:
        return F.pad(values.double(), (0, count * length - width)).unflatten(-1, (count, length))

    # Where the last group may be short, the true length is the one that gives each group a large value.
    usual = {width // count, *(min(1 << bits, width) for bits in range(16))}
    lengths = [one for one in usual if one and -(-width // one) == count]
    if not lengths:
        return list(masks)
    length = max(sorted(lengths), key=lambda one: float(in_groups(wanted[0], one).abs().amax(-1).nan_to_num().mean()))
    ours, theirs = (in_groups(values, length) * scales.double()[..., None] for values, scales in (got, wanted))
    smallest_step = limits.tiny * limits.eps * wanted[1].double().abs()[..., None]
    allowed = limits.eps * torch.maximum(ours.abs(), theirs.abs()) + 2 * smallest_step
    is_as_good = other_scale & ((ours - theirs).abs() <= allowed).all(-1)
    # Roundings go both ways, and a scale that does not fit its values moves all of them one way.
    ours, theirs = (one[is_as_good] / smallest_step[is_as_good].clamp(min=1e-300) for one in (ours, theirs))
    by_chance, by_uneven_values = 2 * theirs.square().norm(), theirs.square().sum() / 16
    if ((ours - theirs) * (ours + theirs) / 2).sum().abs() > limits.eps * (by_chance + by_uneven_values):
        return list(masks)
    return [bad_values & ~is_as_good.repeat_interleave(length, -1)[..., :width], other_scale & ~is_as_good]
