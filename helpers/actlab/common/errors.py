"""The errors that a learner meets in the ordinary course of writing a kernel."""

import functools
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _one_message(name: str, message: str) -> list[str]:
    return [f"\x1b[31m{name}\x1b[0m: {message}"]


def shorten(error: Exception) -> None:
    """Makes IPython show only the message, unless the error passed through the user's own Python on its way here."""
    modules = (frame.f_globals.get("__name__") or "" for frame, _ in traceback.walk_tb(error.__traceback__))
    if all(module.partition(".")[0] in ("actlab", "torch") for module in modules):
        vars(error)["_render_traceback_"] = functools.partial(_one_message, type(error).__name__, str(error))


def shorten_interrupt(interrupt: KeyboardInterrupt, message: str) -> None:
    """Unless it came in the user's own Python, whose traceback says where that was stuck."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(interrupt.__traceback__))
    if not hasattr(interrupt, "_render_traceback_") and "__main__" not in modules:
        vars(interrupt)["_render_traceback_"] = functools.partial(_one_message, "Interrupted", message)


def with_short_errors(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except (RuntimeError, TypeError, ValueError, OSError) as error:
            shorten(error)
            raise
        except KeyboardInterrupt as interrupt:
            shorten_interrupt(interrupt, "actlab was stopped.")
            raise

    return call


class LearnerError(RuntimeError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through actlab's own frames."""
        return _one_message(type(self).__name__, str(self))


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return _one_message("Interrupted", "your CUDA code was stopped. If it would not end, look at its loops.")


class BuildError(LearnerError):
    """The source did not compile. `log` holds everything that the compiler said."""

    def __init__(self, message: str, log: str = "", *, is_the_compilers: bool = False, line: str | None = None) -> None:
        super().__init__(message)
        self.log = log
        self.is_the_compilers = is_the_compilers  # and not an objection of actlab's or PyTorch's
        self.line = line  # the user's own line that the compiler blamed, if it blamed one


class UnsupportedError(BuildError):
    """The source may be right, but this machine cannot run it."""


class KernelError(LearnerError):
    """A launch failed, or the emulator stopped one that would have failed or done harm on a GPU."""

    def __init__(self, message: str, kind: str = "crash") -> None:
        super().__init__(message)
        self.kind = kind


class Declined(LearnerError):
    """A function gets no estimate, since it does something that the model does not cover."""
