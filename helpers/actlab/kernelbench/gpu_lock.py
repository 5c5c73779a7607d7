"""Any number of checks may share a GPU, but a timing, or a run that needs all of its memory, has it to itself."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..compiler import cache


class GpuLock:
    def __init__(self, device: torch.device, waiting: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        is_needed = device.type == "cuda" and cache.is_writable(cache.folder())
        self._lock = (cache.folder() / "locks" / "gpu").open("a") if is_needed else None
        self._waiting, self._held = waiting, fcntl.LOCK_UN

    def take(self, *, alone: bool) -> None:
        """Until it is taken in another way, or the process ends."""
        self._hold(fcntl.LOCK_EX if alone else fcntl.LOCK_SH)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        held = self._held
        self._hold(fcntl.LOCK_UN)
        try:
            yield
        finally:
            self._hold(held)

    def _hold(self, kind: int) -> None:
        if self._lock is None or kind == self._held:
            return
        torch.cuda.empty_cache()  # for whoever comes next
        fcntl.flock(self._lock, fcntl.LOCK_UN)  # two that each waited for the other's share would wait for ever
        with self._waiting():
            fcntl.flock(self._lock, kind)
        self._held = kind
