"""`make book`, on a course in which running any cell would fail, and read in Chromium."""

import shutil

import nbformat
import pytest

from support import ROOT, python

pytestmark = pytest.mark.slow


def copy_of_the_course(folder):
    for name in ("docs", "kernels", "notebooks"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "README.md", folder)
    return folder


def build(course):
    pytest.importorskip("myst_nb")
    code = "from pathlib import Path; from maintenance.book.__main__ import build; exit(build(Path(), Path('site')))"
    return python("-c", code, cwd=course)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    course = copy_of_the_course(tmp_path_factory.mktemp("course"))
    lesson = nbformat.read(course / "notebooks/00_start.ipynb", as_version=4)
    lesson.cells.insert(1, nbformat.v4.new_code_cell("raise RuntimeError('this cell was run')"))
    nbformat.write(lesson, course / "notebooks/00_start.ipynb")
    done = build(course)
    assert done.returncode == 0, done.stderr
    return course / "site"


def test_every_page_loads_from_the_book_alone_and_its_links_lead_somewhere(site, page):
    asked, failed, places, links = [], [], set(), set()
    page.route("http*://**", lambda route: (asked.append(route.request.url), route.abort()))
    # Going to the next page aborts a font that is still on its way.
    page.on("requestfailed", lambda request: request.failure == "net::ERR_ABORTED" or failed.append(request.url))
    for path in site.rglob("*.html"):
        page.goto(path.as_uri())
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(one => one.id)")
        places |= {f"{path.as_uri()}{end}" for end in ["", "#", *(f"#{one}" for one in ids)]}
        links |= set(page.evaluate("[...document.links].map(one => one.href)"))
    inside = {link for link in links if link.startswith("file:")}
    assert (asked, failed, inside - places) == ([], [], set())
    assert (site / "notebooks/glossary.html").as_uri() + "#amdahl-s-law" in inside


def test_a_lesson_has_formulas_cuda_figures_and_folded_answers(site, page):
    page.goto((site / "notebooks/01_relu.html").as_uri())
    page.locator("mjx-container").first.wait_for()
    assert "$$" not in page.locator("article").inner_text()
    assert page.locator(".cell_input span.kt", has_text="float").count() > 0
    assert page.locator(".cell_output img").count() >= 4
    solution = page.locator("details", has_text="relu6_kernel<<<")
    assert not solution.locator("pre").is_visible()
    solution.locator("summary").click()
    assert solution.locator("pre span.kt").first.is_visible()


def test_a_phone_cuts_no_formula_estimate_or_printed_line(site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    boxes = page.locator("html, .math-wrapper, .text_html div:has(> table), .cell_output .highlight pre")
    too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText.slice(0, 60))"
    cut = {}
    for path in sorted(site.glob("notebooks/[0-9]*.html")):
        page.goto(path.as_uri())
        page.evaluate("async () => { await window.MathJax?.startup?.promise; await document.fonts.ready; }")
        cut[path.stem] = boxes.evaluate_all(too_wide)
    assert cut and not any(cut.values()), cut


def test_search_finds_a_lesson(site, page):
    page.goto((site / "search.html").as_uri() + "?q=Chebyshev")
    page.locator("#search-results").get_by_role("link", name="A fused chain").wait_for()


def test_a_broken_link_fails_the_build_and_keeps_the_last_book(tmp_path):
    course = copy_of_the_course(tmp_path)
    (course / "site").mkdir()
    (course / "site/index.html").write_text("the last book")
    with (course / "docs/api.md").open("a") as manual:
        manual.write("\n[gone](checking.md#no-such-heading)\n")
    done = build(course)
    assert done.returncode and "no-such-heading" in done.stderr
    assert (course / "site/index.html").read_text() == "the last book"
