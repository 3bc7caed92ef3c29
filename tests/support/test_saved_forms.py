"""Every file that users write or keep gives one result however it was saved, and wherever."""

import codecs
import json
import os

import pytest

from tests import support
from tests.cli.in_process import cli
from tests.fuzz import readers
from tests.support import commit_all, write_pair

pytestmark = pytest.mark.quick

FORMS = {
    "CRLF and a BOM": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-le"),
}


@pytest.mark.parametrize(
    "name",
    ["assembled_ptx", "launch", "config", "compile_commands", "device", "baseline", "suite"],
)
def test_encodings(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path, use = readers.READERS[name](tmp_path)
    text, _ = path.read_text(), capsys.readouterr()
    use()
    expected = capsys.readouterr().out
    assert expected
    for form, save in FORMS.items():
        path.write_bytes(save(text))
        use()
        assert capsys.readouterr().out == expected, form


def test_a_name_that_is_not_utf8_can_be_compared_but_not_stored(tmp_path):
    old, new = write_pair(tmp_path / os.fsdecode(b"latin \xe9"), readers.SOURCE)
    assert "1 -> 2" in support.cli("diff", old, new, "--static").stdout
    old.rename(old.with_name("correct.cu"))
    assert "rename" in support.cli("sweep", tmp_path, "--out", tmp_path / "out", status=2).stderr
    (tmp_path / "ptxscope.toml").write_text('sources = ["*/new.cu"]')
    assert "rename" in support.cli("check", "--update", cwd=tmp_path, status=2).stderr


def test_odd_paths_and_other_letter_case(tmp_path):
    folder = tmp_path / "-a [b] é*:c, $(d) 'e'"
    old, new = write_pair(folder, readers.SOURCE)
    old, new = old.rename(folder / "Correct.CU"), new.rename(folder / "Buggy.CU")
    (folder / "Launch.TOML").write_text(readers.LAUNCH.replace("float32", "Float32"))
    (folder / "Pair.TOML").write_text('class = "harmless"')
    cli("diff", old, new, "--cpu", "--fail-on", "outputs", "-o", folder / "A.HTML", status=1)
    assert "Buggy.CU:5" in (folder / "A.HTML").read_text()
    cli("sweep", tmp_path, "--out", folder / "out", "--cpu", "--fail-on", "outputs", status=1)
    report = json.loads(cli("report", folder / "out", "--format", "JSON").stdout)
    assert report["sections"][-1]["rows"][0]["class"] == "harmless"
    (folder / "PtxScope.toml").write_text('sources = ["Correct.CU"]\narch = "SM_80"')
    commit_all(folder)
    cli("check", "--update", cwd=folder)
    old.write_text(new.read_text())
    cli("check", "--against", "main", "--cpu", cwd=folder, status=1)
