"""Tells what the machine lacks from what the author did wrong."""

import errno
import os
import re

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO)
# A compiler's driver exits with 1 whatever happened, so only its log tells. It runs in the C locale.
_IN_A_LOG = re.compile(
    "|".join(map(os.strerror, _SHORTAGES))
    + r"|signal terminated program|died due to signal|size limit exceeded|out of memory|memory exhausted"
    + r"|cannot find -l\w+|^(?:Killed|Terminated)$"
)


def in_error(error: BaseException | None) -> str | None:
    """Why there is no verdict, if the error or one that led to it is the machine's."""
    if error is None:
        return None
    if isinstance(error, MemoryError):
        return "this machine ran out of memory"
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        return f"this machine failed it: {error.strerror}"
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the package {error.name}, which is not installed"
    if isinstance(error, ImportError) and (error.path or "").endswith(".so"):
        return f"it needs {error.name}, which does not load here: {error}"
    return in_error(error.__cause__ or error.__context__)


def in_loading(error: OSError) -> str | None:
    """Of a library that was just built. Python often brings another C++ library than the compiler, as under conda."""
    if not (found := re.match(r"(.*?): version `(.*?)' not found", str(error))):
        return None
    return (
        f"this Python has loaded {found[1]}, which lacks the {found[2]} that the compiler's code needs. "
        "Update that library, or set CXX to an older compiler."
    )


def in_log(log: str) -> str | None:
    """The line that shows it. Indented ones quote the source."""
    return next((line for line in log.splitlines() if not line.startswith(" ") and _IN_A_LOG.search(line)), None)
