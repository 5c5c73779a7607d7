import pytest

from actlab.emulator.rewrite import rewrite


@pytest.mark.parametrize(
    ("before", "kernel", "configuration"),
    [
        ("", "k", "1, 2"),
        ("if (n < 4) ", "k<1>", "a, b"),
        ("else ", "::outer::inner::k<float, std::pair<int, int>, (2 > 1)>", "(n + 255) >> 8, 256"),
        ("x = y > 1;\n", "(*table[i])", "dim3(1, 2), size<int>, 0, stream"),
        ("#define GO(T) ", "k_##T", "1, 2"),
    ],
)
def test_a_launch_becomes_a_call(before, kernel, configuration):
    spaced = f"{configuration} " if configuration.endswith(">") else configuration
    text = rewrite(f"{before}{kernel}<<<{spaced}>>>(p, q);")
    assert text.startswith(f"{before}::emulator::launcher(")
    assert f"{{ {kernel}(emulator_arguments...); }}" in text
    assert text.endswith(f"{spaced})(p, q);")


@pytest.mark.parametrize(
    "text",
    [
        "// k<<<1, 1>>>(x);",
        "/* k<<<1,\n1>>>(x); __shared__ int a; */",
        'puts("k<<<1, 1>>>(x) \\" is_cuda()");',
        'auto s = R"x(a" k<<<1, 1>>>(x) )x";',
        "char quote = '\"'; // k<<<1, 1>>>(x) \"",
        "friend auto operator<<<T>(A a, B<C<D<T>>> b);",
    ],
)
def test_what_is_no_launch_is_left_alone(text):
    assert rewrite(text) == text


def test_line_numbers_are_kept():
    text = 'k<int,\n 2>\n<<<1,\n2>>>\n(x);\n__shared__ float\n a[2];\nasm(\n"x");\nmarker'
    assert rewrite(text).splitlines().index("marker") == text.splitlines().index("marker")


def test_a_launch_inside_a_macro_keeps_its_continuations():
    lines = rewrite("#define GO \\\n k \\\n <<<1, \\\n 2>>>(x)").splitlines()
    assert [line.endswith("\\") for line in lines] == [True, True, True, False]
