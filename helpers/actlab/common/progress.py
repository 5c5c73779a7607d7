"""A status line for slow work, which leaves nothing behind in a terminal or a notebook."""

import contextvars
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Self

from .shell import running_shell

_QUIET_SECONDS = 1.0
_LOG_EVERY_SECONDS = 15.0


def _is_wanted() -> bool:
    # Under nbval, text that only a cold cache prints would be a changed output.
    default = "0" if "PYTEST_CURRENT_TEST" in os.environ or "PYTEST_VERSION" in os.environ else "1"
    return os.environ.get("ACTLAB_PROGRESS", default) != "0"


def _notebook_line() -> Callable[[str], None]:
    from IPython.display import DisplayHandle

    handle, shown = DisplayHandle(), False

    def write(text: str) -> None:
        nonlocal shown
        (handle.update if shown else handle.display)({"text/plain": text}, raw=True)
        shown = True

    return write


def _terminal_line(text: str) -> None:
    print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _log_line() -> Callable[[str], None]:
    last = -_LOG_EVERY_SECONDS

    def write(text: str) -> None:
        nonlocal last
        if text and time.monotonic() - last >= _LOG_EVERY_SECONDS:
            last = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    return write


def tell(text: str) -> None:
    """A line that stays, wherever progress is shown."""
    if _is_wanted():
        print(text, file=sys.stderr, flush=True)


class Progress:
    """Shows `text` and the seconds so far, once the work has taken long enough to wonder."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._done = threading.Event()
        # The copied context tells Jupyter which cell the line belongs to.
        self._ticker = threading.Thread(target=contextvars.copy_context().run, args=(self._tick,), daemon=True)

    def __enter__(self) -> Self:
        if _is_wanted():
            self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._ticker.is_alive():
            self._ticker.join()

    def _tick(self) -> None:
        start = time.monotonic()
        if self._done.wait(_QUIET_SECONDS):
            return
        if hasattr(running_shell(), "kernel"):
            write = _notebook_line()
        else:
            write = _terminal_line if sys.stderr.isatty() else _log_line()
        while not self._done.is_set():
            write(f"{self.text} ... {time.monotonic() - start:.0f} s")
            self._done.wait(1.0)
        write("")
