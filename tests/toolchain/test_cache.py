import os
import subprocess
import sys

import pytest

from ptxscope.toolchain import cache, tools
from ptxscope.toolchain.nvcc import compile_file, define_flag


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A source and its header, and a function that builds it and says whether nvcc ran."""
    monkeypatch.setenv("PTXSCOPE_CACHE", str(tmp_path / "cache"))
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    (tmp_path / "second/value.h").write_text("#ifndef VALUE\n#define VALUE 111\n#endif\n")
    (tmp_path / "k.cu").write_text("#include <value.h>\n__global__ void k(int* y) { *y = VALUE; }")
    commands, run = [], tools.run
    monkeypatch.setattr(
        tools, "run", lambda words, *rest: commands.append(words) or run(words, *rest)
    )

    def build(*flags, **how):
        commands.clear()
        flags = [f"-I{tmp_path}/first", f"-I{tmp_path}/second", *flags]
        made = compile_file(tmp_path / "k.cu", "sm_80", flags, tools.find_nvcc(), **how)
        return made.ptx, any("-cubin" in words for words in commands)

    return build


def test_everything_that_a_compile_reads_is_in_the_key(project, tmp_path, monkeypatch):
    first, ran = project()
    assert ran and ", 111;" in first
    assert project() == (first, False)
    assert project(use_cache=False)[1]
    header = tmp_path / "second/value.h"
    times = header.stat().st_atime_ns, header.stat().st_mtime_ns
    header.write_text(header.read_text().replace("111", "222"))
    os.utime(header, ns=times)
    assert ", 222;" in project()[0]
    assert ", 333;" in project(define_flag("VALUE=max(3,333)"))[0]
    with monkeypatch.context() as patch:
        patch.setenv("NVCC_APPEND_FLAGS", "-DVALUE=444")
        assert ", 444;" in project()[0]
    (tmp_path / "first/value.h").write_text("#define VALUE 555\n")
    assert ", 555;" in project()[0]


@pytest.mark.quick
def test_a_damaged_entry_is_rebuilt(project):
    good, _ = project()
    for entry in cache.folder().glob("*.entry"):
        entry.write_bytes(entry.read_bytes().replace(b", 111;", b", 999;"))
    assert project() == (good, True)
    assert project() == (good, False)


def test_a_macro_is_never_run_by_a_shell(project, tmp_path):
    project(define_flag(f"UNUSED=$(touch {tmp_path}/a)`touch {tmp_path}/b`"))
    assert not (tmp_path / "a").exists() and not (tmp_path / "b").exists()


def test_size_is_bounded_and_other_files_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSCOPE_CACHE", str(tmp_path))
    monkeypatch.setenv("PTXSCOPE_CACHE_MB", "1")
    mine = [tmp_path / name for name in ("notes.txt", "model.partial", "1-diary.entry")]
    for path in mine:
        path.write_text("mine")
    for number in range(30):
        cache.store(str(number), bytes(100_000))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2**20
    assert cache.load("29", bytes) and not cache.load("0", bytes)
    assert all(path.exists() for path in mine)


def test_lasting_copies_are_evicted_by_their_last_use(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PTXSCOPE_CACHE_MB", "0.25")

    def copy_of(letter):
        (source := tmp_path / "cuda.cu").write_text(letter * 100_000)
        return cache.lasting_copy(source)

    copies = [copy_of(letter) for letter in "abc"]
    for age, each in enumerate(copies):
        os.utime(each.parent, (age, age))
    assert copy_of("a") == copies[0]
    cache.store("key", "value")
    assert [each.parent.exists() for each in copies] == [True, False, True]


def test_concurrent_and_killed_writers_never_leave_a_torn_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSCOPE_CACHE", str(tmp_path))
    script = (
        "import sys; from ptxscope.toolchain import cache\n"
        "while True: cache.store('k', sys.argv[1] * 300_000); print(flush=True)"
    )
    writers = [
        subprocess.Popen([sys.executable, "-c", script, c], stdout=subprocess.PIPE) for c in "ab"
    ]
    try:
        assert all(writer.stdout.readline() for writer in writers)
        assert all(cache.load("k", str) in ("a" * 300_000, "b" * 300_000) for _ in range(200))
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert len(cache.load("k", str)) == 300_000
