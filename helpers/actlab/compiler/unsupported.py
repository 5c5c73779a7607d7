"""Tells a mistake in the source from a part of CUDA that the emulator lacks."""

import re
from collections.abc import Sequence

from ..common.errors import BuildError, UnsupportedError
from ..emulator.rewrite import LACKS
from . import diagnostics
from .source import Source

_MISSING_HEADER = re.compile(r"'?([\w./]+)'?:? (?:No such file|file not found)")
_MISSING_NAME = re.compile(
    r"'(?:[\w:]+::)?(\w+)' (?:was not declared|has not been declared|does not name a|is not a member|in namespace)"
    r"|no arguments to '(\w+)'"
    r"|(?:undeclared identifier|unknown type name|no member named|no template named) '(\w+)'"
    r"|undefined symbol: (\w+)"
)
_CUDA_HEADER = re.compile(r"cu[a-z]+|cooperative_groups|mma\b|thrust/|cute/|nv|c10/cuda/|ATen/(\w+/)*cuda/|sm_\d")

# Real CUDA, as opposed to a misspelling of it. Not every family is complete.
_CUDA_NAME = re.compile(
    r"""
      cuda(Event|Graph|Occupancy|Func|Launch|Texture|CreateTexture|Array|MallocHost|MallocManaged|MallocAsync
           |FreeAsync|FreeHost|Host|StreamWait|StreamQuery|Mem\w+|DevAttr|Error[A-Z])\w*
    | cu(blas|dnn|rand|sparse|fft|solver)\w* | cub | thrust | nvcuda | wmma | cooperative_groups | tex[123]D\w*
    | __(match|reduce)_\w+_sync | __activemask | __pipeline_\w+ | __cvta_\w+ | __nv_\w+ | __nanosleep | __managed__
    | __(byte_perm|brev|funnelshift|dp4a|dp2a|mul24|umul24|sincosf|popcll|clzll|ffsll|ldlu|ldcv|stwb|v[a-z]+[24])\w*
    | __[fd](add|sub|mul|div|ma|maf|rcp|sqrt)_r[nzud] | __\w+_as_\w+ | __[a-z]+\d*2[a-z]+\d*(_r[nzud])?
    | __h[a-z]+2?(_\w+)? | h2?(sin|cos|tanh|exp2|exp10|log2|log10|rsqrt|floor|ceil|rint|trunc)
    | (erf|erfc|normcdf)invf? | erfcxf? | (sin|cos|sincos)pif? | clock64 | atomic(Inc|Dec|\w+_block|\w+_system)
    | (make_)?(u?(char|short|long|longlong)[1-4]|double[13]|float1|u?int1) | CUDART_\w+
    | getCurrentCUDA(Blas|Sparse|Solver)\w+ | getStreamFromExternal | CUDAEvent | CUDACachingAllocator | gpuAtomic\w+
    """,
    re.VERBOSE,
)


def explain_emulator_failure(sources: Sequence[Source], error: BuildError) -> BuildError:
    """`error` itself, or an UnsupportedError that names what the emulator lacks."""
    feature = missing_feature(error.log)
    if feature is None:
        return error
    name = sources[-1].name if sources else "the source"
    return UnsupportedError(f"{name} needs a GPU: {LACKS} {feature}", error.log)


def missing_feature(log: str) -> str | None:
    message = diagnostics.first_error(log)
    if LACKS in message:
        return message.partition(LACKS)[2].strip()
    if (header := _MISSING_HEADER.match(message)) and _CUDA_HEADER.match(header[1]):
        return f"<{header[1]}>"
    name = _MISSING_NAME.search(message)
    word = next(filter(None, name.groups())) if name else ""
    return word if _CUDA_NAME.fullmatch(word) else None
