"""Switches off the <<< >>> launches of a library built for a GPU, to see whether a result depends on them."""

import contextlib
import ctypes
from collections.abc import Iterator

# nvcc turns a launch into `__cudaPushCallConfiguration(...) ? void() : launch(...)`.
SOURCE = """
#include <cstddef>
struct Size { unsigned x, y, z; };
extern "C" {
int actlab_skips_launches, actlab_launches_skipped;
unsigned __real___cudaPushCallConfiguration(Size, Size, size_t, void*);
unsigned __wrap___cudaPushCallConfiguration(Size grid, Size block, size_t shared_bytes, void* stream) {
  if (actlab_skips_launches) return actlab_launches_skipped = 1;
  return __real___cudaPushCallConfiguration(grid, block, shared_bytes, stream);
}
}
"""
LINK_FLAGS = ["-Wl,--wrap=__cudaPushCallConfiguration", "-Wl,-Bsymbolic"]


class LaunchSwitch:
    def __init__(self) -> None:
        self.libraries: list[ctypes.CDLL] = []

    @contextlib.contextmanager
    def off(self) -> Iterator[None]:
        self._set(1)
        try:
            yield
        finally:
            self._set(0)

    @property
    def has_skipped(self) -> bool:
        return any(ctypes.c_int.in_dll(library, "actlab_launches_skipped").value for library in self.libraries)

    def _set(self, value: int) -> None:
        for library in self.libraries:
            ctypes.c_int.in_dll(library, "actlab_skips_launches").value = value
