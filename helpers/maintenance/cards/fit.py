"""Finds the constants with which the model gives the microbenchmarks' measured times."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from actlab.estimating.calls import call_on_placeholders
from actlab.estimating.cards import Card, Constants, Sizes
from actlab.estimating.estimate import count, parts_of

from .launches import Case

_ROUNDS, _NUDGE = 15, 0.03
_PULL = 0.02  # towards the first guess, which settles a constant that no microbenchmark feels on some card


def _first_guess(sizes: Sizes, memory_gb_s: float, block_start_ns: float) -> Constants:
    byte_ps, cycle_ps = 1e3 / memory_gb_s, 1e3 / sizes.clock_ghz / sizes.multiprocessors
    return Constants(
        launch_us=3, next_launch_us=2, block_start_ns=block_start_ns, block_life_ns=150, straggler_ns=30,
        memory_gb_s=memory_gb_s, loop_loss=0.1,
        far_read_ps=100 * byte_ps, patch_ps=160 * byte_ps, far_patch_ps=220 * byte_ps,
        l2_read_ps=2 * cycle_ps, l2_write_ps=2 * cycle_ps,
        l2_kept_mb=sizes.l2_bytes / 2e6, l2_unwritten_mb=sizes.l2_bytes / 4e6,
        memory_trip_ns=400, l2_trip_ns=200, trip_growth=0.3, sharpness=3,
        logic_cycles=2, multiply_cycles=2, float64_cycles=4, special_cycles=8,
    )  # fmt: skip


def fit(sizes: Sizes, cases: Sequence[Case], measured_ms: Mapping[str, float]) -> Constants:
    """Least squares on the logarithms of times and constants, by Gauss and Newton's method."""
    counted = [
        count(call_on_placeholders(one, one.arguments_on("meta"), {}, sizes.multiprocessors), sizes) for one in cases
    ]
    copy, empty = (
        max((one for one in cases if one.kernel == name), key=lambda one: one.configuration)
        for name in ("copy_packs", "nothing")
    )
    bandwidth, block_start = (
        8e-6 * copy.arguments[0].count / measured_ms[copy.name],
        1e6 * measured_ms[empty.name] / empty.configuration[0],
    )
    first = np.log(dataclasses.astuple(_first_guess(sizes, bandwidth, block_start)))
    wanted = np.log([measured_ms[one.name] for one in cases])

    def misses(logs: np.ndarray) -> np.ndarray:
        card = Card("", "", sizes, Constants(*np.exp(logs)))
        estimated = [sum(part.ms for part in parts_of(one, card)) for one in counted]
        return np.r_[np.log(estimated) - wanted, _PULL * (logs - first)]

    logs = first
    for _ in range(_ROUNDS):
        now = misses(logs)
        slopes = np.stack([(misses(logs + nudge) - now) / _NUDGE for nudge in _NUDGE * np.eye(len(logs))], 1)
        # Each large miss counts for less, so that one case which the model gets wrong does not bend the rest.
        weights = (1 + (now / 0.05) ** 2) ** -0.25
        step = np.linalg.lstsq(slopes * weights[:, None], -now * weights)[0]
        logs = logs + 0.5 * step.clip(-1, 1)
    return Constants(*(float(f"{value:.4g}") for value in np.exp(logs)))
