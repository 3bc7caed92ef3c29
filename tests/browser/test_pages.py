"""The HTML pages in a real Chromium. `make test-browser` runs these."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import cli, pair, write_pair

SCRIPT = "</td><script>window.ran = 1</script>"
TIMED = f"""
__device__ char script[] = "STANDIN fill=2 «us=10¦us=12»";
__device__ __forceinline__ float shape(float v) {{ return «v + 1¦v * v * v + 1»; }}  // {SCRIPT}
template <class T> __global__ void k(T* y) {{
  y[threadIdx.x] = shape(y[threadIdx.x]);
}}
template __global__ void k<float>(float*);
"""
LAUNCH = """
grid = [1]
block = [32]
args = [{ name = "y", dtype = "float32", shape = [32], output = true, fill = 1, vary = false }]
check = [{ n = 1 }]
time = [{ n = 1 }]
"""
MANY = """
struct script {};
template <class, int N> __global__ void k(float* y) { y[N] «+¦*»= N + 2; }
#define TEN(n) k<script, n##0>, k<script, n##1>, k<script, n##2>, k<script, n##3>, \\
  k<script, n##4>, k<script, n##5>, k<script, n##6>, k<script, n##7>, k<script, n##8>, \\
  k<script, n##9>
void (*instances[])(float*) = {LIST};
template <class> __global__ void named(float* y) { *y = «1¦2»; }
template __global__ void named<script>(float*);
""".replace("LIST", ", ".join(f"TEN({n})" for n in range(1, 51)))
COLOURS = """() => [...document.querySelectorAll("p span, td span, td, th, .bar")].map((each) => {
  let behind = each;
  while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)")
    behind = behind.parentElement;
  return getComputedStyle(each).color + getComputedStyle(behind).backgroundColor;
})"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory, standin):
    folder = tmp_path_factory.mktemp("pages")
    sides = write_pair(folder / "timed", TIMED, LAUNCH)
    cli("diff", *sides, "--gpu", "0", "--device", "a100", "-o", folder / "diff.html", env=standin)
    shutil.copytree(pair("gelu")[0].parent, folder / "corpus" / "gelu")
    old, new = write_pair(folder / "corpus" / "many", MANY)
    old.rename(old.with_stem("correct")), new.rename(new.with_stem("buggy"))
    cli("sweep", folder / "corpus", "--out", folder / "swept", "--static")
    cli("report", folder / "swept", "-o", folder / "report.html")
    return folder


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser, pages):
    """Opens a page; afterwards it must have logged, fetched and run nothing else."""
    opened, events = [], []

    def open_page(name, **how):
        page, address = browser.new_page(**how), (pages / f"{name}.html").as_uri()
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: request.url == address or events.append(request.url))
        page.goto(address)
        opened.append(page)
        return page

    yield open_page
    for page in opened:
        assert page.locator("script").count() == 1 and not page.evaluate("window.ran")
        page.close()
    assert not events


def contrast(colours):
    """WCAG's ratio for two CSS colours."""
    values = [int(each) / 255 for each in re.findall(r"\d+", colours)]
    linear = [v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in values]
    dark, light = sorted(
        0.2126 * r + 0.7152 * g + 0.0722 * b for r, g, b in (linear[:3], linear[3:])
    )
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("name", ["diff", "report"])
@pytest.mark.parametrize(("scheme", "width"), [("light", 1400), ("dark", 360)])
def test_readable(visit, name, scheme, width):
    page = visit(name, color_scheme=scheme, viewport={"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert min(map(contrast, set(page.evaluate(COLOURS)))) >= 4.5
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (contrast(background + "rgb(0, 0, 0)") < 2) == (scheme == "dark")


def test_a_diff_links_its_panes_and_shows_its_figures(visit):
    page = visit("diff")
    assert page.locator(".badge").all_inner_texts()[:3] == ["structural", "same", "slower"]
    page.locator(".source .added", has_text=SCRIPT).click()
    for pane, opcode in (("ptx", "mul"), ("sass", "FMUL")):
        expect(page.locator(f".{pane} .added.linked", has_text=opcode).first).to_be_visible()
    expect(page.locator(".flame .grew", has_text="shape()")).to_be_visible()
    drawn = page.evaluate("[...document.images].filter(i => i.naturalWidth).map(i => i.alt)")
    assert "Roofline on A100" in drawn[0] and "times" in drawn[1]


@pytest.mark.parametrize(("width", "height"), [(1366, 768), (1440, 900)])
def test_a_laptop_shows_the_verdicts_and_the_three_panes_at_once(visit, width, height):
    page = visit("diff", viewport={"width": width, "height": height})
    panes = [each.bounding_box() for each in page.locator(".listing").all()]
    (top,) = {each["y"] for each in panes}
    assert len(panes) == 3 and top < height - 150
    for part in (".verdicts", ".lead .site"):
        assert page.locator(part).first.bounding_box()["y"] < top


def test_five_hundred_kernels_are_built_only_when_opened(visit):
    page = visit("report")
    assert page.locator("details").count() > 500
    assert page.locator("*").count() < 20 * 500
    fold = page.locator("details", has_text="named<script>")
    fold.locator("summary").click()
    expect(fold.locator(".site")).to_contain_text("1 -> 2")
