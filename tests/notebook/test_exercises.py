import re

import pytest
import torch

from actlab.notebook import exercise
from actlab.notebook.magic import build_cell
from lessons import LESSONS, exercises
from support import scaling_source

each_exercise = pytest.mark.parametrize("one", list(exercises()), ids=lambda one: one.name)

# The usual wrong answer to each, as a change to its solution, and what the check must then say.
MISTAKES = {
    "00-square_kernel": ("i < n", "i <= n", "read element 1 (byte offset 4) of x"),
    "01-relu6": ("fminf(fmaxf(x[i], 0.0f), 6.0f)", "fminf(x[i], 6.0f)", "For x = -1, y[0] is -1, wanted 0"),
    "01-looping_relu_kernel": ("i < n; i += stride", "i <= n; i += stride", "read element 1 (byte offset 4) of x"),
    "02-hardshrink_kernel": ("<= limit", "< limit", "For x = -2, y[0] is -2, wanted 0"),
    "02-prelu_kernel": ("i % width", "i / width", "wanted"),
    "03-elu_kernel": ("expm1f(x[i])", "x[i] > -1e-7f ? x[i] : expf(x[i]) - 1.0f", "For x = -1e-06"),
    "03-softplus_kernel": (
        "fmaxf(x[i], 0.0f) + log1pf(expf(-fabsf(x[i])))",
        "log1pf(expf(fminf(x[i], 88.0f)))",
        "is 88, wanted 100",
    ),
    "04-hardswish": ("fmax(x + Real(3), Real(0))", "x + Real(3)", "For x = -5"),
    "04-square_kernel": ("first + 4 <= n", "first < n", "read elements 0 to 3 (byte offset 0) of x, which has 1"),
    "04-hardtanh_kernel": ("aligned && ", "", "not a multiple of 16"),
    "05-mish_kernel": ("log1pf(expf(x[i]))", "logf(expf(x[i]))", "For x = -1"),
    "05-bias_gelu_kernel": (
        "erff(v * 0.70710678f)",
        "tanhf(0.79788456f * (v + 0.044715f * v * v * v))",
        "wanted -0.15866",
    ),
    "06-relu6": ("x > 0 && x < 6", "x > 0", "x.grad"),
    "06-gelu_backward_kernel": ("grad_y[i] * (phi", "(phi", "wanted"),
    "06-geglu": ("erf(gate * 0.70710678118654752)", "erf(gate)", "wanted"),
    "07-hardsigmoid_kernel": ("0.5f", "1 / 2", "wanted"),
    "07-squared_relu_kernel": ("int64_t(blockIdx.x)", "blockIdx.x", "the index wrapped"),
    "07-prefetching_kernel": ("i + stride <= last", "i + stride <= n", "which has"),
    "07-log_sigmoid_kernel": ("v < 0 ? v - log1pf(expf(v)) : ", "", "is -inf"),
    "08-low_half_kernel": ("__half2float(__float2half_rn(x[i]))", "truncf(x[i])", "wanted"),
    "08-scale_rows_kernel": ("__shfl_xor_sync", "__shfl_down_sync", "wanted"),
    "08-long_tile_kernel": ("k < 32", "k < 8", "wanted"),
    "09-softsign_kernel": (
        "(4 * blockIdx.x + k) * blockDim.x + threadIdx.x",
        "1024 * blockIdx.x + 4 * threadIdx.x + k",
        "wasted sectors",
    ),
    "09-mish_kernel": ("tanhf(log1pf(expf(v)))", "tanh(log(1.0 + expf(v)))", "Limit: arithmetic"),
    "09-elu_kernel": ("v[k] > 0 ? v[k] : expm1f(v[k])", "x[i] > 0 ? x[i] : expm1f(x[i])", "too few loads in flight"),
    "10-pairs_kernel": ("up = both[2 * i + 1]", "up = both[2 * i + 2]", "which has"),
    "10-gradients_kernel": ("grad_y[i] * up[i] *", "grad_y[i] *", "wanted"),
    "10-limited_gate": ("min(max(up, -7), 7)", "min(up, 7)", "wanted"),
    "11-row_max_kernel": ("    __syncthreads();\n", "", "they race"),
    "11-logsumexp_kernel": ("other_sum * expf(other_largest - new_largest)", "other_sum", "wanted"),
    "11-rms_norm_kernel": ("(of_warp[0] + of_warp[1])", "sum", "wanted"),
    "12-weight_gradient_kernel": ("  if (column >= width) return;\n", "", "which has"),
    "12-loss_gradient_kernel": ("labels[row]", "labels[0]", "wanted"),
    "12-abs_norm": ("(1 + weight)", "weight", "wanted"),
    "13-restore_kernel": ("i / 32", "i % 21", "wanted"),
    "13-row_to_float8_kernel": ("fabsf(x[start + i])", "x[start + i]", "wanted"),
    "14-squared_gate": ("positive * positive", "gate * gate", "wanted"),
    "14-add_and_norm_kernel": ("total[i] * scale", "x[i] * scale", "wanted"),
}


def named(name):
    (one,) = [one for one in exercises() if one.name == name]
    return one


def test_each_exercise_has_a_folded_hint_before_its_solution_and_a_usual_mistake():
    assert [one.name for one in exercises()] == list(MISTAKES)
    for one in exercises():
        assert re.findall(r"<details><summary>(\w+)", one.text) == ["Hint", "Solution"]


def test_each_lesson_has_an_exercise_from_a_blank_kernel():
    blank = re.compile(r"%%cuda\n(// your turn|__global__ [^{]*{\n  // your turn\n})")
    assert {one.lesson for one in exercises() if blank.fullmatch(one.stub)} == {path.name for path in LESSONS}


@pytest.mark.slow
@each_exercise
def test_the_stub_fails_and_names_an_input_or_a_limit(one, without_nvcc):
    verdict = one.verdict(one.stub)
    assert not verdict.solved
    if one.stub == "%%cuda\n// your turn":
        assert f"Nothing is called {one.name[3:]} yet" in verdict.text
    else:
        assert "Limit: " in verdict.text or re.search(r"Input: \w+ = ", verdict.text)


@each_exercise
def test_the_solution_shown_passes(one, without_nvcc):
    verdict = one.verdict(one.solution)
    assert verdict.solved, verdict


@pytest.mark.slow
@each_exercise
def test_the_usual_mistake_fails(one, without_nvcc):
    right, mistaken, message = MISTAKES[one.name]
    assert right in one.solution
    verdict = one.verdict(one.solution.replace(right, mistaken))
    assert not verdict.solved
    assert message in verdict.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "right", "mistaken", "message"),
    [
        ("02-hardshrink_kernel", "<= limit", "<= 2.0f", "With limit = 0.5: "),
        ("02-hardshrink_kernel", "<= limit", "<= 0.5f", "With limit = 2.0: "),
        ("01-relu6", "  if (n == 0) return y;\n", "", "0 blocks"),
        ("01-relu6", ", 0, current_stream(x)", "", "current stream"),
        ("01-relu6", "dense_float32(input)", "input", "dense"),
        ("01-looping_relu_kernel", "i += stride", "i += 64", "With blocks = 3: It is right, but thread 0"),
        ("02-prelu_kernel", "i % width", "0", "if every element of slopes is its first"),
        ("03-elu_kernel", "expm1f(x[i])", "x[i] > -1e-3f ? x[i] : expf(x[i]) - 1", "For x = -0.0009"),
        ("03-softplus_kernel", "log1pf(expf", "logf(1 + expf", "For x = -17, y[0] is 0"),
        ("04-square_kernel", "} else {", "} {", "The work for each element grows"),
        ("06-gelu_backward_kernel", "grad_y[i] * (phi", "(phi", "stays the same when grad_y changes"),
        ("07-log_sigmoid_kernel", "-log1pf(expf(-v))", "-logf(1 + expf(-v))", "For x = 17, y[0] is 0"),
        ("06-relu6", "x > 0 && x < 6", "x >= 0 && x <= 6", "For x = 0, x.grad[0, 0] is 3, wanted 0"),
        ("06-gelu_backward_kernel", "0.39894228f", "0.399f", "y[0] is -0.30108, wanted -0.30129"),
        ("11-rms_norm_kernel", " + 1e-6f", "", "the same at both scales"),
        ("11-rms_norm_kernel", "% 32 == 0)", "== 0)", "shared memory that no thread has written"),
        ("11-rms_norm_kernel", "float sum = 0;", "float sum = 0; if (threadIdx.x >= width) return;", "shuffle"),
        ("12-loss_gradient_kernel", "i] - log_sums[row])", "i]) / expf(log_sums[row])", "is nan"),
        ("13-row_to_float8_kernel", "fmaxf(largest / 448, 1e-30f)", "largest / 448", "wanted"),
        ("14-add_and_norm_kernel", " + 1e-6f", "", "wanted"),
        ("11-logsumexp_kernel", "largest + logf(sum)", "logf(sum * expf(largest))", "overflows"),
    ],
)
def test_an_answer_that_is_nearly_right_is_told_why(name, right, mistaken, message, without_nvcc):
    one = named(name)
    verdict = one.verdict(one.solution.replace(right, mistaken))
    assert not verdict.solved and message in verdict.text, verdict


SHUFFLE = "largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, distance));"
TREE = "if (t < half) parts[t] = fmaxf(parts[t], parts[t + half]);"
SCALAR_PRODUCT = """for (int j = 0; j < 32; ++j) {
      my_d[j / 8] += a[32 * (g + j / 16 * 8) + k + j % 8] * b[8 * (k + j % 8) + 2 * t + j / 8 % 2];
    }"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "edits", "message"),
    [
        ("01-looping_relu_kernel", {"int64_t(gridDim.x) * blockDim.x": "blockDim.x"}, "not in one block"),
        ("04-hardtanh_kernel", {"aligned &&": "false &&"}, "it loads 4 bytes at a time"),
        ("04-hardtanh_kernel", {"i < first + 4 && ": ""}, "both write element 4 of y.\nInput: x = "),
        ("04-square_kernel", {"i = first;": "i = 0;"}, "both write element"),
        (
            "11-row_max_kernel",
            {TREE: f"if (t >= half) return; {TREE}"},
            "miss a barrier",
        ),
        ("04-square_kernel", {"first + 4 <= n": "false", "i < n;": "i < n && i < first + 4;"}, "it loads 4 bytes"),
        (
            "08-scale_rows_kernel",
            {SHUFFLE: "", "i = threadIdx.x; i < width; i += 32) largest": "i = 0; i < width; ++i) largest"},
            "both read element",
        ),
        ("08-long_tile_kernel", {"actlab::mma(my_d, my_a, my_b);": SCALAR_PRODUCT}, "never calls actlab::mma"),
        (
            "11-row_max_kernel",
            {TREE: "for (int k = 0; t == 0 && k < 64; ++k) parts[0] = fmaxf(parts[0], parts[k]);"},
            "from shared memory alone",
        ),
    ],
)
def test_the_right_numbers_by_another_method_are_not_solved(name, edits, message, without_nvcc):
    answer = named(name).solution
    for old, new in edits.items():
        assert answer.count(old) == 1
        answer = answer.replace(old, new)
    verdict = named(name).verdict(answer)
    assert not verdict.solved and "It is right, but" in verdict.text and message in verdict.text, verdict


def test_a_thread_for_each_element_is_no_grid_stride_loop(without_nvcc):
    verdict = exercise(build_cell(scaling_source())["scale"], lambda x: 2 * x, method="grid-stride")
    assert not verdict.solved and "no thread takes a second element" in verdict.text


def test_one_kernel_means_no_second_launch_and_no_help_from_pytorch(without_nvcc):
    scale = build_cell(scaling_source())["scale"]
    assert "2 launches" in exercise(lambda x: scale(scale(x)), lambda x: 4 * x, method="one kernel").text
    assert "PyTorch's mul" in exercise(lambda x: 2 * scale(x), lambda x: 4 * x, method="one kernel").text


def test_pytorchs_own_function_solves_nothing(without_nvcc):
    scale, relu6 = build_cell(scaling_source())["scale"], torch.nn.functional.relu6
    for answer in (relu6, lambda x: (scale(x), relu6(x))[1]):
        verdict = exercise(answer, relu6)
        assert not verdict.solved and "PyTorch does the work" in verdict.text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"method": "vector"}, "unknown method 'vector'"), ({"settings": {"limit": 2}}, "expected settings such as")],
)
def test_a_mistyped_demand_is_refused(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        exercise(torch.relu, torch.relu, **keywords)


@pytest.mark.slow
@pytest.mark.nvcc
@each_exercise
def test_the_solution_passes_with_nvcc_and_on_a_gpu_if_there_is_one(one):
    verdict = one.verdict(one.solution)
    assert verdict.solved, verdict


def test_pytorchs_own_speed_solves_nothing(without_nvcc):
    verdict = exercise(torch.nn.functional.elu, torch.nn.functional.elu, speed=0.5)
    assert not verdict.solved and "PyTorch does the work" in verdict.text


@pytest.mark.slow
@pytest.mark.nvcc
def test_what_only_a_host_compiler_accepts_is_not_solved(without_gpu):
    scale = build_cell("float two() { return 2; }\n" + scaling_source("two()"))["scale"]
    verdict = exercise(scale, lambda x: 2 * x)
    assert not verdict.solved
    assert "nvcc rejects it" in verdict.text and "cell, line 5" in verdict.text
