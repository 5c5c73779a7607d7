"""Launches of the kinds in cooperating.py, written after the model was finished."""

import functools

import torch

from actlab.estimating.calibration.launches import Case, Values

from .cooperating import matrix, tiles

case = functools.partial(matrix, "cooperating_held_out.cu")
_N = 3 << 24
_ROW_KERNELS = ("unit_length", "standardize", "softmax_gradient", "softmax_half", "shares_by_warp")


def _rows(*launches: tuple[int, int, int]) -> list[Case]:
    """The five kernels take the rows, widths and threads in turn."""
    cases = []
    for kernel, (rows, width, threads) in zip(2 * _ROW_KERNELS, launches, strict=True):
        grid = -(-rows * 32 // threads) if kernel == "shares_by_warp" else rows
        more, dtype = [Values(rows * width)] * ("gradient" in kernel), torch.half if "half" in kernel else torch.float
        cases.append(case(kernel, rows, width, threads, grid, *more, dtype=dtype))
    return cases


HELD_OUT = {
    "narrow rows": _rows(
        (500_000, 128, 64), (200_000, 320, 128), (300_000, 256, 256), (250_000, 512, 128), (1_500_000, 48, 256),
        (80_000, 896, 256), (70_000, 1024, 512), (700_000, 64, 32), (120_000, 960, 64), (100_000, 768, 128),
    ),
    "wide rows": _rows(
        (30_000, 3584, 256), (16_000, 7168, 512), (12_000, 6144, 256), (9000, 18432, 1024), (20_000, 5120, 256),
        (4000, 28672, 1024), (1200, 102400, 1024), (2000, 49152, 512), (3000, 65536, 256), (40_000, 2304, 64),
    ),
    "odd rows": _rows(
        (90_000, 1025, 256), (20_000, 4097, 512), (30_000, 2047, 128), (6000, 21843, 512), (600_000, 129, 128),
        (2500, 46341, 512), (3500, 32771, 1024), (200_000, 385, 128), (50_000, 3333, 256), (25_000, 3135, 256),
    ),
    "few rows": _rows(
        (2, 400_000, 1024), (12, 98304, 512), (40, 65536, 1024), (5, 256_000, 1024), (96, 20480, 64),
        (120, 500_000, 512), (256, 131072, 256), (20, 1_000_000, 1024), (72, 32768, 128), (500, 100_000, 256),
    ),
    "trees": [
        *(
            case("squared_error_tree", _N // width, width, threads, None, Values(_N))
            for width, threads in ((128, 128), (1024, 256), (4096, 1024))
        ),
        *(case("range_tree", _N // threads, threads, threads) for threads in (64, 256, 512)),
        *(case("unrolled_tree", _N // 4 // threads, 4 * threads, threads) for threads in (128, 256)),
        *(case("up_sweep", _N // 2 // threads, 2 * threads, threads) for threads in (128, 512)),
        *(
            case("moments_tree", _N // width, width, threads)
            for width, threads in ((256, 256), (768, 128), (2048, 512), (8192, 1024))
        ),
        *(case("tree_of_fours", _N // threads, threads, threads) for threads in (64, 256, 1024)),
        *(case("butterfly_tree", _N // threads, threads, threads) for threads in (128, 256, 512)),
    ],
    "column sums": [
        *(
            case("column_variances", rows, width, threads, (-(-width // threads), parts))
            for rows, width, threads, parts in (
                (12288, 3072, 64, 1), (4096, 14336, 256, 2), (49152, 768, 128, 96), (20480, 2500, 256, 640),
            )
        ),
        *(
            case("column_sums_half", 24576, 4096, (32, down), (64, parts), dtype=torch.half)
            for down, parts in ((16, 1), (8, 6), (4, 96))
        ),
        *(case("column_by_warp", rows, w, t, w * 32 // t) for rows, w, t in ((8192, 6144, 256), (2048, 24576, 1024))),
        case("column_by_warp", 30_000, 1280, 128, 320),
    ],
    "transposes": [
        case(f"turn_{pitch}", rows, width, threads, tiles(rows, width, pitch // 32 * 32))
        for pitch, rows, width, threads in (
            (32, 7168, 7168, 256), (33, 7168, 7168, 256), (33, 7168, 7168, 64), (34, 4096, 11008, 128),
            (33, 3001, 17003, 512), (64, 5120, 13824, 512), (65, 5120, 13824, 256), (65, 5120, 13824, 1024),
            (65, 400_000, 128, 256), (33, 1536, 2560, 256),
        )
    ],
    "products": [
        case(name, n, n, block, (n // block[0] // each, n // block[1]), Values(n * n))
        for name, n, block, each in (
            ("weights_16", 768, (16, 16), 1), ("weights_16", 2304, (16, 16), 1), ("weights_32", 1024, (32, 32), 1),
            ("weights_32", 3072, (32, 32), 1), ("weights_16_by_4", 1280, (16, 16), 4),
            ("weights_16_by_4", 3584, (16, 16), 4), ("distances", 896, (16, 16), 1), ("distances", 1792, (16, 16), 1),
            ("untiled_weights", 1536, (32, 8), 1), ("untiled_weights", 1024, (16, 16), 1),
        )
    ],
    "atomics": [
        *(case("mean_absolute", _N // 4096, 4096, 256, _N // 256 // each, each) for each in (1, 16)),
        *(case("slope_gradient", _N // 4 // width, width, 256, _N // 1024) for width in (64, 3072)),
        *(
            case("embedding_gradient", 32768, width, 256, None, Values(32768, torch.int32), known)
            for width, known in ((768, 50), (1024, 4000))
        ),
        case("count_exponents", 2048, 4096, 256, 32768),
        *(case("peaks_in_shared", _N // width, width, t) for width, t in ((512, 128), (8192, 256), (65536, 1024))),
    ],
}  # fmt: skip
