"""Mistakes in host code that change no value on the emulator, each with a harmless twin."""

import shutil

import pytest

import ptxscope
from ptxscope.host import command_runs
from ptxscope.inputs import provenance
from ptxscope.options import Options
from ptxscope.recording import commands
from ptxscope.recording.store import Store
from tests.host.building import PROGRAMS, executable
from tests.support import nvcc, write_pair

QUICKLY = {"fail_on": "outputs", "estimate": False, "search": 0}
POLLS = PROGRAMS / "polls.cu"


@pytest.fixture(scope="module")
def polling(tmp_path_factory):
    folder = tmp_path_factory.mktemp("polls")
    return executable(shutil.copy(POLLS, folder), folder)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    sources = write_pair(tmp_path_factory.mktemp("waits"), (PROGRAMS / "waits.cu").read_text())
    return [executable(each, each.parent) for each in sources]


@pytest.fixture(scope="module")
def device_object(tmp_path_factory):
    source = tmp_path_factory.mktemp("device") / "k.cu"
    source.write_text(
        "__global__ void k() {}\nint blocks();\nint main() { k<<<blocks(), 1>>>(); }\n"
    )
    nvcc("-c", "-lineinfo", source, "-o", source.with_suffix(".o"))
    return source.with_suffix(".o")


@pytest.mark.parametrize(
    ("part", "outcome", "kind"),
    [
        ("unwritten", "failed", "unwritten"),
        ("part of a page", "failed", "race"),
        ("context", "failed", "out-of-bounds"),
        ("read-only", "failed", "out-of-bounds"),
        ("beside", "failed", "race"),
        ("sparse", "failed", "race"),
        ("columns", "failed", "race"),
        ("moved column", "failed", "race"),
        ("first page", "failed", "race"),
        ("last page", "failed", "race"),
        ("registered", "failed", "race"),
        ("wide read", "failed", "race"),
        ("sparse reads", "failed", "race"),
        ("system call", "failed", "race"),
        ("in a callback", "failed", "race"),
        ("long ago", "failed", "race"),
        ("heap", "failed", "out-of-bounds"),
        ("static", "failed", "out-of-bounds"),
        ("stack", "failed", "command"),
        ("unwritten copy", "failed", "unwritten-read"),
        ("unwritten far", "failed", "unwritten-read"),
        ("unwritten half", "failed", "unwritten-read"),
        ("signal", "unknown", "unproven-order"),
        ("same values", "unknown", "unproven-order"),
        ("registered static", "unknown", "unproven-order"),
        ("host after callback", "unknown", "unproven-order"),
        ("host after pageable", "unknown", "unproven-order"),
        ("host after thread", "unknown", "unproven-order"),
        ("busy", "unknown", "unproven-order"),
        ("joined", "unknown", "unproven-order"),
        ("two threads", "unknown", "unproven-order"),
        ("one stream", "unknown", "unproven-order"),
        ("callback", "unknown", "unproven-order"),
        ("pageable", "unknown", "unproven-order"),
        ("thread", "unknown", "unproven-order"),
    ],
)
def test_a_mistake_does_not_pass_and_its_twin_does(one_part, programs, part, outcome, kind):
    result = ptxscope.diff(*programs, run=f"{{}} '{part}'", kernel="add", **QUICKLY)
    found = [each for each in (result.outputs, *(k.outputs for k in result.kernels)) if each]
    assert result.outcome == outcome, result.reason
    assert kind in {each.fault_kind for each in found} | {g.kind for e in found for g in e.gaps}
    twin = ptxscope.diff(*programs, run=f"{{}} '{part}' harmless", kernel="add", **QUICKLY)
    assert twin.outcome == "passed", twin.reason


@pytest.mark.parametrize(
    ("before", "after", "doubted"),
    [
        ("value * 4;", "(value + value) * 2;  // the same", None),
        ("__threadfence_system();", "", "polling a flag"),
        ("const std::scoped_lock lock(turn);", "", "for another thread"),
    ],
)
def test_an_order_in_doubt_on_both_sides_is_a_gap_if_the_change_bears_on_it(
    polling, tmp_path, before, after, doubted
):
    (source := tmp_path / "polls.cu").write_text(POLLS.read_text().replace(before, after))
    result = ptxscope.diff(polling, executable(source, tmp_path), run="{}", **QUICKLY)
    assert result.outcome == ("unknown" if doubted else "passed"), result.reason
    assert not doubted or any(doubted in each.message for each in result.outputs.gaps)


def test_stale_object_files_are_found_in_a_program_that_is_linked_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "k.cu": '#include "k.h"\n__global__ void k() {}\nvoid launch() { k<<<1, 1>>>(); }\n',
        "host.cpp": '#include "host.h"\nvoid launch();\nint main() { launch(); }\n',
        "unlinked.cpp": '#include "unlinked.h"\n',
    }
    headers = dict.fromkeys(("k.h", "host.h", "unlinked.h"), "")
    for name, text in (files | headers).items():
        (tmp_path / name).write_text(text)

    def stale(script):
        side = commands.CommandSide(tmp_path / "k.cu", None, (), tmp_path, lambda _: False)
        options = Options.of({"run": f"{script} && nvcc k.o host.o -o app && ./app"})
        return commands.record(side, options, Store(tmp_path, 1)).stale

    assert not stale("nvcc -c k.cu && g++ -c host.cpp unlinked.cpp")
    for name in headers:
        (tmp_path / name).write_text("#define EDITED\n")
    assert stale("true") == ("host.h", "k.h")


@pytest.mark.parametrize(
    ("build", "link"),
    [
        ("g++ -c host.cpp -o ../out/host.o", "../out/host.o"),
        ("g++ -c host.cpp -o ../out/host.o", "$(cd ../out && ar rc libh.a host.o) -L../out -lh"),
        ("g++ -shared -fPIC host.cpp -o ../out/libh.so", "-L../out -lh"),
        ("mkdir obj && g++ -c host.cpp -o obj/host.o", "obj/host.o"),
    ],
)
def test_stale_host_code_is_found_wherever_it_lies(
    tmp_path, monkeypatch, device_object, build, link
):
    for name in ("project", "out"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(project := tmp_path / "project")
    (project / "host.cpp").write_text('#include "host.h"\nint blocks() { return 1; }\n')
    (project / "host.h").touch()

    def stale(script):
        side = commands.CommandSide(project, None, (), project, lambda _: False)
        options = Options.of({"run": f"{script} && LD_LIBRARY_PATH=$LD_LIBRARY_PATH:../out ./app"})
        return commands.record(side, options, Store(tmp_path, 1)).stale

    linking = f"g++ {device_object} {link} -lcudart -o app"
    assert not stale(f"{build} && {linking}")
    (project / "host.h").write_text("#define EDITED\n")
    assert stale("true") == stale(linking) == ("host.h",)
    assert stale(f"{linking} -s") == ("host.h",)
    assert not stale(f"{build.removeprefix('mkdir obj &&')} && {linking}")


def test_the_subfolders_of_a_shared_folder_are_not_searched(tmp_path):
    (tmp_path / "other").mkdir()
    for name in ("own.h", "other/stray.h"):
        (tmp_path / name).touch()
    assert set(provenance._listing(frozenset([tmp_path]), 0)) == {"own.h", "stray.h"}
    tmp_path.chmod(0o1777)
    assert set(provenance._listing(frozenset([tmp_path]), 1)) == {"own.h"}


def test_address_sanitizer_finds_a_copy_that_overruns_the_hosts_array(tmp_path, capfd):
    (source := tmp_path / "copy.cu").write_text(
        """__global__ void fill(int* out) { out[threadIdx.x] = 1; }
        int main(int, char** words) {
            int* values;
            cudaMalloc(&values, 128);
            fill<<<1, 32>>>(values);
            void* own = malloc(atoi(words[1]));
            cudaMemcpy(own, values, 128, cudaMemcpyDeviceToHost);
            free(own);
        }"""
    )
    script = f"cd '{tmp_path}' && nvcc -Xcompiler -fsanitize=address {source.name} && ./a.out 128"
    command = ["sh", "-c", f"{script} && echo fits && ./a.out 32"]
    assert command_runs.run(command, Options(), command_runs.Streams()).outcome == "failed"
    printed = capfd.readouterr()
    assert "fits" in printed.out and "heap-buffer-overflow" in printed.err
