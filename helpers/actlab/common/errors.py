"""The errors that a learner meets in the ordinary course of writing a kernel."""


class LearnerError(RuntimeError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through actlab's own frames."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class BuildError(LearnerError):
    """The source did not compile. `log` holds everything that the compiler said."""

    def __init__(self, message: str, log: str = "", *, in_device_code: bool = False, line: str | None = None) -> None:
        super().__init__(message)
        self.log = log
        self.in_device_code = in_device_code  # only what nvcc would compile failed
        self.line = line  # the user's own line that the compiler blamed, if it blamed one


class UnsupportedError(BuildError):
    """The source may be right, but this machine cannot run it."""


class KernelError(LearnerError):
    """A launch failed, or the emulator stopped one that would have failed or done harm on a GPU."""

    def __init__(self, message: str, kind: str = "crash") -> None:
        super().__init__(message)
        self.kind = kind
