import re

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

import actlab
from actlab.notebook import new_figure, save_figures, slider
from support import ROOT, scaling_source


@pytest.fixture
def shell():
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext actlab")
    yield shell
    InteractiveShell.clear_instance()


def test_a_cell_can_be_edited_and_run_again(shell, capsys, without_nvcc):
    for factor in (2, 3, 2):
        assert shell.run_cell("%%cuda\n" + scaling_source(f"{factor}.0f")).success
        assert shell.user_ns["scale"](torch.ones(3)).tolist() == [factor] * 3
    assert not shell.run_cell("%%cuda\n" + scaling_source("undeclared_factor")).success
    shown = capsys.readouterr().out
    assert len(shown.splitlines()) == 3 and "cell, line 4" in shown


def test_an_excerpt_is_the_files_own_text_with_its_comment():
    excerpt = actlab.show("relu", "relu_naive_kernel")
    assert excerpt.text in (ROOT / "kernels/relu.cu").read_text()
    assert excerpt.text.startswith("// One thread") and excerpt.text.endswith("  }\n}")
    assert "&lt;" in excerpt._repr_html_() and "<style" not in excerpt._repr_html_()
    with pytest.raises(ValueError, match="relu.cu defines no 'nope'; it defines relu_naive_kernel, relu_naive, Relu"):
        actlab.show("relu", "nope")


def test_figures_are_saved_only_on_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure, _ = new_figure("title", "x", "y")
    save_figures(None, mine=figure)
    assert not list(tmp_path.iterdir())
    save_figures("out", mine=figure)
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["mine.pdf", "mine.png", "mine.svg"]


def test_moving_a_slider_draws_again_or_shows_the_error(monkeypatch):
    def draw(n):
        return new_figure(f"{6 // n}", "x", "y")[0]

    shown = []
    monkeypatch.setattr("IPython.display.display", lambda control, **_: shown.append(control))
    monkeypatch.setattr("IPython.display.DisplayHandle.update", lambda _, data, raw: shown.append(data))
    slider("n", [0, 1, 2], 1, draw)
    (control,) = shown
    control.value = 2
    assert shown[-1]["image/png"] == draw(2)._repr_png_()
    control.value = 0
    assert "image/png" not in shown[-1]
    assert re.search("With n = 0:.*ZeroDivisionError", shown[-1]["application/vnd.jupyter.stderr"], re.DOTALL)
