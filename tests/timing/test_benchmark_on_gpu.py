"""What the timer does, not how fast anything is."""

import pytest
import torch

import actlab

pytestmark = pytest.mark.gpu


def test_only_right_contenders_are_timed_and_what_does_not_fit_is_said():
    remembered = []

    def cached(x):
        remembered.extend([] if remembered else [torch.relu(x)])
        return remembered[0]

    contenders = {"right": actlab.functional.relu, "wrong": torch.abs, "cached": cached, "broken": lambda x: x[99]}
    results = actlab.benchmark(contenders, "relu", sizes=[1 << 16, 1 << 42])
    assert list(results.largest()) == ["eager", "torch.compile", "copy", "right"]
    assert results.largest()["right"].peak_bytes == 4 << 16
    assert results.provenance.card == torch.cuda.get_device_name()
    wrong, broken, stale, too_large = results.notes
    assert wrong.startswith("wrong is not timed") and broken.startswith("broken is not timed")
    assert stale.startswith("cached is not timed") and "does not fit" in too_large


def test_work_left_on_a_side_stream_is_counted():
    side = torch.cuda.Stream()

    def elsewhere(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(5_000_000)
            return torch.sin(x)

    results = actlab.benchmark({"elsewhere": elsewhere}, torch.sin, sizes=[1024])
    assert results.notes == [
        "elsewhere leaves work on another stream; its time is the wall clock's, which counts that."
    ]
