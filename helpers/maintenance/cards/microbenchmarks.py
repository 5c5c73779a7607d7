"""The launches from which all of a card's constants come."""

from typing import Any

from .launches import Case, Values

_N, _ACCESSES = 1 << 28, 1 << 26


def _case(kernel: str, configuration: tuple[int, ...], *arguments: Any, times: int = 1) -> Case:
    return Case("microbenchmarks.cu", kernel, configuration, arguments, times)


def _within(power: int) -> tuple[Values, int]:
    return Values(1 << power), (1 << power) - 1


def microbenchmarks(multiprocessors: int) -> list[Case]:
    x, grid = Values(_N), (_ACCESSES // 2048, 256)
    cases = [_case("nothing", (1, 32)), _case("nothing", (1, 32), times=5), _case("nothing", (1 << 20, 32))]
    for power in (14, 20, 22, 23, 24, 26, 28):
        cases.append(_case("copy_packs", (1 << power - 9, 128), Values(1 << power), Values(1 << power)))
    # Shared memory that nothing uses keeps all but a few blocks off a multiprocessor.
    for threads, shared in ((32, 49152), (128, 49152), (256, 49152), (256, 0), (512, 0), (1024, 0)):
        cases.append(_case("copy_one", (_N // threads, threads, shared), x, x))
    for warps, power in [*((warps, 28) for warps in (1, 4, 8, 16, 32, 64)), (1, 20), (8, 20)]:
        configuration, (table, mask) = (multiprocessors * max(1, warps // 8), 32 * min(warps, 8)), _within(power)
        cases.append(_case("copy_in_a_loop", configuration, table, Values(_ACCESSES), _ACCESSES, mask))
    for step, power in ((8, 20), (32, 22), (2, 22), (8, 29), (16, 29), (33, 29)):
        table, mask = _within(power)
        cases += [
            _case("read_steps", grid, table, Values(1), step, mask),
            _case("write_steps", grid, table, step, mask),
        ]
    for table, mask in map(_within, (22, 24, 25, 29)):
        cases += [_case("read_scattered", grid, table, Values(1), mask), _case("write_scattered", grid, table, mask)]
    for unit in ("float32", "float64", "logic", "multiply", "special"):
        cases.append(_case(f"busy_{unit}", (8 * multiprocessors, 256), Values(1), 200))
    return cases
