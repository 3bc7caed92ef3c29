"""Runs the commands that the docs show, in a repository that has the files which they name."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from ptxscope.cli import commands
from ptxscope.gate import config
from ptxscope.hardware import descriptions
from ptxscope.launch import spec
from ptxscope.sweeps.corpus import Pair
from studies import tables
from tests import samples
from tests.samples import PAGES
from tests.support import CORPUS, ROOT, cli, commit_all

TEXT = "\n".join(page.read_text() for page in PAGES)
# A GPU, a cluster, a profile or a project's own programs: these are only parsed.
NEEDS_MORE = (
    "--probe",
    "--scheduler",
    "--profiles",
    "pytest",
    "python",
    "sh",
    "gemm.cu",
    "--run",
    "--bench",
    "verify",
)


def blocks(language, text=TEXT):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def shown(program, text=TEXT):
    """Its command lines, from code blocks and from backticks."""
    code = "".join(blocks("(?:sh|text|yaml)", text))
    found = re.findall(rf"^(?: *- )?({program} .*)", code, re.MULTILINE)
    found += re.findall(rf"`({program} [^`]*)`", text)
    return [shlex.split(each, comments=True)[1:] for each in found]


def can_run(words):
    """Parses the command, so that even one that cannot run here has flags that exist."""
    commands.commands[words[0]].make_context(words[0], words[1:])
    return not set(words) & set(NEEDS_MORE)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "corpus").symlink_to(CORPUS)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in ("kernel.cu", "src/kernel.cu", "src/gemm.cu"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CORPUS / "gelu/correct.cu", tmp_path / name)
    (tmp_path / "ptxscope.toml").write_text('sources = ["src/gemm.cu"]')
    commit_all(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if shown("ptxscope", p.read_text())], ids=lambda p: p.stem
)
def test_commands(page, project):
    for words in shown("ptxscope", page.read_text()):
        if can_run(words):
            cli(*("main" if word.startswith("$CI_") else word for word in words), cwd=project)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if samples.has_samples(page) and page not in samples.NEED_PYTORCH],
    ids=lambda page: page.stem,
)
def test_samples(page, tmp_path):
    samples.check(page, tmp_path)


@pytest.mark.parametrize("block", ["$ echo one\ntwo", "$ false", "$ true\n$ echo $?\n1"])
def test_a_wrong_sample_fails(block, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```console\n{block}\n```\n")
    with pytest.raises(AssertionError):
        samples.check(page, tmp_path / "repository")


def test_refreshing_keeps_how_much_a_sample_shows(tmp_path):
    block = "```console\n$ seq 3\n{}\n$ seq 4\n{}\n...\n$ seq 5\n```\n".format
    (page := tmp_path / "page.md").write_text(block("stale", "stale"))
    samples.refresh(page, tmp_path / "repository")
    assert page.read_text() == block("1\n2\n3", "1")


def test_the_readmes_buggy_example_passes_its_own_test():
    assert cli("run", "--", ROOT / "examples/softmax/buggy.cu").stdout.startswith("passed")


def test_python_examples():
    for block in blocks("python"):
        done = subprocess.run(
            [sys.executable, "-c", block], cwd=ROOT, capture_output=True, text=True
        )
        assert "softmax" in done.stdout, done.stderr


def test_example_files_load(project):
    for name in ("ops/a.py", "src/third_party/a.cu"):
        (project / name).parent.mkdir()
        (project / name).touch()
    (path := project / "pair.toml").touch()
    for block in blocks("toml"):
        path.write_text(block)
        keys = tomllib.loads(block)
        if "sources" in keys:
            assert config.load(path).sources
        elif "class" in keys:
            assert Pair("", project).about().label
        else:  # a launch file, or a part to add to one
            path.write_text(block if "args" in keys else "grid = 1\nblock = 1\n" + block)
            assert spec.load(path)
    (device,) = (block for block in blocks("yaml") if "freq_GHz" in block)
    path.write_text(device)
    assert descriptions.load(path).peaks


def test_make_targets_and_studies_exist():
    targets = {words[0] for words in shown("make")}
    modules = {words[1] for words in shown("python") if words[0] == "-m"}
    assert targets and modules
    subprocess.run(["make", "-n", *targets], cwd=ROOT, check=True, capture_output=True)
    assert all(importlib.util.find_spec(module) for module in modules)


@pytest.mark.parametrize("name", ["benchmarks", "mutants", "static-deltas"])
def test_a_study_rewrites_its_own_table_alone(name, tmp_path):
    before = tables.PAGE.read_text()
    (page := tmp_path / "page.md").write_text(before)
    table = before.split(f"<!-- {name} -->\n")[1].split(f"<!-- /{name} -->")[0]
    tables.publish(name, "| new |", page)
    assert page.read_text() == before.replace(table, "| new |\n")


def test_the_pages_that_the_source_names_exist():
    for path in (ROOT / "ptxscope").rglob("*"):
        if path.suffix in (".py", ".cpp", ".h"):
            for name in re.findall(r"docs/[\w/-]+\.md", path.read_text()):
                assert (ROOT / name).exists(), path


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("studies/*/*.md"), *ROOT.glob("tests/*/*.md")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_architecture_page_lists_the_modules_in_import_order():
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    listed = re.findall(r"`(\w+)/?`", " ".join(rows))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    assert listed == [name for layer in reversed(layers) for name in layer.split(" | ")]
    assert set(listed) == {path.stem for path in (ROOT / "ptxscope").glob("[a-z]*")} - {"py"}
