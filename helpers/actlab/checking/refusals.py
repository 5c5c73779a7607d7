"""Tells an input that a candidate refuses on purpose from one on which it stumbles."""

import dis
import traceback


def is_deliberate(error: BaseException) -> bool:
    """By where it was raised: in a `raise` or `assert` outside PyTorch, or in an extension's host code."""
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    modules = [frame.f_globals.get("__name__") or "" for frame, _ in traceback.walk_tb(error.__traceback__)]
    if type(error) is RuntimeError and any(
        one.startswith(("actlab.operators.", "actlab.compiler.")) for one in modules
    ):
        return True
    if innermost is None or modules[-1].partition(".")[0] in ("torch", "actlab"):
        return False
    return dis.opname[innermost.tb_frame.f_code.co_code[innermost.tb_lasti]] == "RAISE_VARARGS"
