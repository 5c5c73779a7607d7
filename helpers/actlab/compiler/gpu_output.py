"""Catches what kernels print on a GPU, which CUDA writes to the process's own output whenever it next waits."""

import ctypes
import os
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import torch

from ..emulator.session import Session, current_session

_one_call_at_a_time = threading.Lock()


def call_and_show(function: Callable[[], Any]) -> Any:
    if torch.cuda.is_current_stream_capturing():
        return function()  # nothing runs yet, and waiting is forbidden
    with _one_call_at_a_time, tempfile.TemporaryFile() as caught:
        _flush()
        original = os.dup(1)
        try:
            os.dup2(caught.fileno(), 1)
            try:
                return function()
            finally:
                _flush()
        finally:
            os.dup2(original, 1)
            os.close(original)
            caught.seek(0)
            (current_session() or Session()).show(caught.read().decode(errors="replace"), 0)


def _flush() -> None:
    torch.cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
