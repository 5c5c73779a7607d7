"""The emulator gives what a GPU gives. Each table runs on both, where there is a GPU."""

import math
import re
from pathlib import Path

import pytest
import torch

import actlab
from actlab.compiler import toolchain

NAN, INF = math.nan, math.inf
VALUES = [NAN, INF, -INF, 3e9, -3e9, 5e9, 1e19, 2e19, -2.5, 2.5, 3.5, -0.5, 0.0, 1.0, -1.0, 0.1, 300.0, -300.0, 7e4]
VALUES += [2.0**31, -(2.0**31), 2.0**32, 2.0**63, 1e-3, 1 + 2**-8, 1 + 2**-11, 1e38, -1e38, 0.75, 11.0, -7.0, 4.0]

# An expression, and its result for some values of v, as NVIDIA's documentation gives them.
KNOWN = {
    "(int)v": {1e-3: 0, 3e9: 2**31 - 1, -3e9: -(2**31), NAN: 0, -2.5: -2, INF: 2**31 - 1},
    "implicitly<int>(v)": {3e9: 2**31 - 1, NAN: 0},
    "static_cast<unsigned>(v)": {-2.5: 0, 3e9: 3e9, 5e9: 2**32 - 1, NAN: 0},
    "int64_t(v)": {1e19: 2**63, -INF: -(2**63), NAN: -(2**63), -3e9: -3e9},
    "uint64_t(v)": {-2.5: 0, 2e19: 2**64, 2.0**63: 2**63},
    "int(d)": {NAN: -(2**31), 1e-3: 0, 3e9: 2**31 - 1, -INF: -(2**31)},
    "unsigned(d)": {NAN: 2**31, -2.5: 0, 5e9: 2**32 - 1},
    "__float2int_rn(v)": {-2.5: -2, 2.5: 2, 3.5: 4, 3e9: 2**31 - 1, NAN: 0},
    "(unsigned)v + 0.0 * (unsigned)v": {-7.0: 0},
    "(int64_t)v": {-7.0: -7},
    "(unsigned char)v": {-7.0: 0, 300.0: 44},
    "__shfl_down_sync(~0u, lane, 33)": {NAN: 1},
    "__float2int_rd(v)": {-0.5: -1},
    "__float2uint_ru(v)": {0.1: 1, -2.5: 0},
    "__powf(v, 2)": {-1.0: NAN, 4.0: 16, 0.0: 0},
    "powf(v, 2)": {-1.0: 1},
    "__saturatef(v)": {NAN: 0, 2.5: 1, -1.0: 0},
    "__fdividef(1, v)": {1e38: 0, 4.0: 0.25},
    "max(v, 0.0f)": {NAN: 0},
    "min(-1, 1u)": {0.0: 1},
    "BY_MACRO + 2 * by_definition() + 4 * by_branch() + 8 * on_device()": {0.0: 15},
    "__bfloat162float(B(v) * B(2) + B(1))": {2.5: 6},
    "__bfloat162float(-B(v) / B(4) - B(1))": {4.0: -2},
    "B(v) > B(0)": {2.5: 1, -2.5: 0, NAN: 0},
    "__low2float(__floats2bfloat162_rn(v, w) * __float2bfloat162_rn(3))": {2.5: 7.5},
    "__bfloat162float(B(v))": {1 + 2**-8: 1},
    "__half2float(H(v))": {1 + 2**-11: 1, 7e4: INF},
    "__half2float(__hmax(H(v), H(0)))": {NAN: 0},
    "AFTER(unsigned, lane, atomicInc(p, 1u))": {NAN: 1, INF: 0},
    "AFTER(unsigned, lane, atomicDec(p, 1u))": {NAN: 1, INF: 0, -INF: 1},
    "AFTER(int, 9, atomicAdd_block(p, 2) + atomicMax_system(p, 10))": {NAN: 11},
    "__reduce_add_sync(~0u, lane) + __reduce_min_sync(~0u, lane - 5)": {NAN: 491, 4.0: 491},
    "__reduce_max_sync(~0u, unsigned(lane - 1))": {4.0: 2**32 - 1},
    "__match_any_sync(~0u, lane / 4)": {NAN: 15, -3e9: 240},
    "__uni_sync(~0u, lane > 3) + 2 * __uni_sync(~0u, lane > 40)": {NAN: 2},
    "__brev(lane)": {INF: 2**31},
    "__fns(0b101100, 0, lane)": {INF: 2, -INF: 3, 3e9: 5, -3e9: 2**32 - 1},
    "__byte_perm(0x03020100, 0x07060504, 0x4107 + lane)": {NAN: 0x04010007},
    "__funnelshift_r(0x10, 1, lane)": {-3e9: 0x10000001},
    "__dp4a(0x01ff0203, 0x01010101 * lane, 10)": {-INF: 20},
    "__vaddss2(0x7fff0001, 0x00010001 * lane)": {-INF: 0x7FFF0003},
    "__fadd_ru(v, 1e-20f) - v": {1.0: 2**-23, -1.0: 2**-24},
    "__fdiv_rz(1, v) < __fdiv_ru(1, v)": {11.0: 1, 4.0: 0},
    "__half2float(__float2half_rz(v))": {7e4: 65504, INF: INF, 1 + 2**-11: 1},
    "__half2int_rn(H(v))": {2.5: 2, NAN: 0, 7e4: 2**31 - 1},
    "__half2float(CUDART_INF_FP16) + __bfloat162float(CUDART_ONE_BF16)": {NAN: INF},
    "__hneu(H(v), H(v)) + 2 * __hne(H(v), H(0))": {NAN: 1, 1.0: 2, 0.0: 0},
    "erfinvf(v)": {1.0: INF, -0.5: -0.4769362762, 0.0: 0, 2.5: NAN, 1e-3: 8.86227157e-4},
    "normcdfinvf(v)": {0.1: -1.2815515655, 0.75: 0.6744897502, 0.0: -INF},
    "sinpif(v)": {2.5: 1, -0.5: -1, 300.0: 0},
}
COMPARED = [
    *("(short)v", "(int64_t)d", "(uint64_t)d", "__float2ll_rn(v)", "__double2int_rn(d)"),
    *(f"{name}(v)" for name in ["expf", "logf", "tanhf", "erff", "sqrtf", "rsqrtf", "expm1f", "log1pf", "normcdff"]),
    *(f"{name}(v)" for name in ["rintf", "roundf", "floorf", "__expf", "__frcp_rn", "__float_as_int"]),
    *(f"{name}(v, w)" for name in ["fmaxf", "fminf", "min", "copysignf", "fmodf", "__fdividef"]),
    *(f"{name}(lane - 1)" for name in ["__popc", "__ffs", "__clz", "__popcll", "__ffsll", "__clzll"]),
    *("__umulhi(lane - 1, 77777777)", "max(lane - 5, 3u)", "abs(lane - 5)"),
    *(f"__shfl{kind}_sync(~0u, lane, {by})" for kind in ["", "_up", "_down", "_xor"] for by in ["3", "5, 8", "9, 8"]),
    *("__shfl_sync(~0u, d, -1)", "__shfl_up_sync(~0u, lane, 33)"),
    *(f"{name}(~0u, v > 0)" for name in ["__ballot_sync", "__any_sync", "__all_sync"]),
    *(f"__syncthreads_{name}(v > 0)" for name in ["count", "or", "and"]),
    *(f"AFTER(int, 9, atomic{name}(p, lane - 5))" for name in ["Add", "Sub", "Min", "Max", "And", "Or", "Xor", "Exch"]),
    "AFTER(int, 9, atomicCAS(p, lane, 2))",
    *(f"{name}(__float_as_int(v), __float_as_int(w))" for name in ["__mul24", "__mulhi", "__rhadd", "__vavgs4"]),
    *(f"{name}(__float_as_int(v), __float_as_int(w))" for name in ["__vsubus4", "__vcmplts2", "__vsads4"]),
    *(f"{name}(v, w)" for name in ["__fmul_rd", "__fsub_rz", "rhypotf"]),
    *(f"__half2float({name}(H(v), H(w)))" for name in ["__hadd", "__hsub", "__hmul", "__hmin"]),
    *(f"__bfloat162float({name}(B(v), B(w)))" for name in ["__hadd", "__hsub", "__hmul", "__hmax"]),
    *(f"{name}(H(v), H(w))" for name in ["__heq", "__hgt", "__hle"]),
    *(f"B(v) {sign} B(w)" for sign in ["==", "!=", "<", ">="]),
    *(f"__floats2bfloat162_rn(v, 1) {sign} __floats2bfloat162_rn(w, 1)" for sign in ["==", "!=", "<", ">="]),
    *("__half2float(__hfma(H(v), H(w), H(1)))", "__half_as_ushort(__habs(H(lane - 5)))"),
]
EXPRESSIONS = [*KNOWN, *COMPARED]


def source():
    rows = "\n".join(f"ROW({expression})" for expression in EXPRESSIONS)
    return Path(__file__).with_name("semantics.cu").read_text().replace("  EXPRESSIONS\n", f"{rows}\n")


def load(folder):
    (folder / "semantics.cu").write_text(source())
    return actlab.load(folder / "semantics.cu")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return load(tmp_path_factory.mktemp("semantics"))


def evaluate(library, device):
    rows = library.evaluate(torch.tensor(VALUES, device=device), len(EXPRESSIONS)).cpu().view(len(EXPRESSIONS), -1)
    return dict(zip(EXPRESSIONS, rows.tolist(), strict=True))


def differences(expression, got, wanted, values):
    # The last bits of a function that CUDA does not round correctly are a stated limit of the emulator.
    is_approximate = re.search("exp|log|tanh|erf|rsqrt|normcdf|pow|fdivide|hypot|sinpi", expression)
    margins = {"rel": 1e-5, "abs": 1e-37} if is_approximate else {"rel": 0, "abs": 0}
    triples = zip(values, got, wanted, strict=True)
    return {v: (a, b) for v, a, b in triples if a != pytest.approx(b, nan_ok=True, **margins)}


def undocumented(got):
    wrong = {
        expression: differences(expression, [got[expression][VALUES.index(v)] for v in known], known.values(), known)
        for expression, known in KNOWN.items()
    }
    return {expression: values for expression, values in wrong.items() if values}


def unlike(got, wanted):
    wrong = {one: differences(one, got[one], wanted[one], VALUES) for one in EXPRESSIONS}
    return {expression: values for expression, values in wrong.items() if values}


def test_documented_results(library, device):
    if device.type == "cpu" and toolchain.host_compiler().is_clang:
        pytest.skip("clang has rules of its own for a NaN and for 8 and 16 bits")
    assert undocumented(evaluate(library, device)) == {}


@pytest.mark.gpu
def test_every_expression_is_the_same_on_both(library):
    wrong = unlike(evaluate(library, "cpu"), evaluate(library, "cuda"))
    lines = "\n".join(f"{name}: {values}" for name, values in wrong.items())
    assert not lines, lines


@pytest.mark.parametrize(
    ("way", "amount"), [(0, 128), (1, 16384), (2, 32768), (3, 0), (4, 0), (5, 0), (6, 0), (7, 65535), (8, 64)]
)
def test_a_launch_that_cuda_accepts(library, device, way, amount):
    assert library.launch(torch.zeros(2, device=device), way, amount).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("way", "amount", "message"),
    [
        (0, 129, "is one of 129 in its block, and the kernel's __launch_bounds__ allow 128"),
        (1, 16388, "uses __shared__ second, which brings its block's shared memory to 49156 bytes"),
        (2, 32772, "to 49156 bytes, over 49152"),
        (7, 65536, "65535 along y"),
        (8, 65, "64 along z"),
    ],
)
def test_a_launch_that_cuda_refuses(library, device, way, amount, message):
    with pytest.raises(RuntimeError, match=message if device.type == "cpu" else "the launch failed"):
        library.launch(torch.zeros(2, device=device), way, amount)


def test_no_conversion_is_disturbed_by_the_one_before(library):
    got = evaluate(library, "cpu")
    for expression in [
        "(int)v",
        "int(d)",
        "(int64_t)v",
        "(int64_t)d",
        "(short)v",
        "__float2ll_rn(v)",
        "__double2int_rn(d)",
    ]:
        pairs = [(v, result) for v, result in zip(VALUES, got[expression], strict=True) if abs(v) < 1000]
        assert [result for _, result in pairs] == [round(v) if "_rn" in expression else int(v) for v, _ in pairs]
