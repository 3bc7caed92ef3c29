"""Nsight Compute's exports, in the forms in which people save them."""

import csv
import io

import pytest

import ptxscope
from ptxscope.errors import PtxscopeError
from ptxscope.speed.profiles.kernel_names import matches
from ptxscope.speed.profiles.summary import Export
from tests.cli.in_process import cli
from tests.support import write_pair

SYMBOL, NAME = "_Z4copyPfPKf", "copy(float *, const float *)"
STALL = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
METRICS = [
    ("gpu__time_duration.sum", "us", "1,234.50"),
    ("l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", "request", "524,288"),
    ("l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", "Msector", "2.097152"),
    ("l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", "", "n/a"),
    (STALL.format("long_scoreboard"), "inst", "12.25"),
    (STALL.format("selected"), "inst", "1.00"),
]
TITLES = ["ID", "Process ID", "Kernel Name", "Block Size", "Grid Size", "CC"]


def facts(number=0, name=NAME, blocks=64):
    return [number, 4242, name, "(256, 1, 1)", f"({blocks}, 1, 1)", "8.6"]


def table(rows, **how):
    text = io.StringIO()
    csv.writer(text, **{"quoting": csv.QUOTE_ALL, "lineterminator": "\n"} | how).writerows(rows)
    return text.getvalue()


def details(metrics=METRICS, launch=None, **how):
    header = [*TITLES, "Metric Name", "Metric Unit", "Metric Value"]
    return table([header, *([*(launch or facts()), *each] for each in metrics)], **how)


def raw():
    names, units, values = zip(*METRICS, strict=True)
    return table([[*TITLES, *names], [*[""] * len(TITLES), *units], [*facts(), *values]])


def graphical():
    """Units in brackets, and the number of instances after a total."""
    rows = [("ID", 0), ("Function Name", "copy"), ("Grid Size", "  64,    1,    1")]
    return rows + [(f"{n} [{unit}]" if unit else n, f"{v} {{8}}") for n, unit, v in METRICS]


def localised(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return [(name, unit, value.translate(marks)) for name, unit, value in METRICS]


def read(tmp_path, content):
    (path := tmp_path / "é p.csv").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return Export(path).of([SYMBOL])[SYMBOL]


FORMS = {
    "details": details(),
    "raw": raw(),
    "graphical": table(zip(*graphical(), strict=True)),
    "on its side": table(graphical(), quoting=csv.QUOTE_MINIMAL),
    "program output": f'==PROF== Connected\nid,loss\n1,"0.5\nno line end{raw()}done, 3 "ok\n',
    "powershell": raw().replace("\n", "\r\n").encode("utf-16"),
    "german": details(localised(".", ",")),
    "french": details(localised("\u202f", ",")),
    "swiss": details(localised("'", ".")),
    "spreadsheet": details(localised("", ","), delimiter=";", quoting=csv.QUOTE_MINIMAL),
    "a section's table": details() + '"0","Some GPU","0","0-15"\n',
    "reordered": table(row[::-1] for row in csv.reader(io.StringIO(raw()))),
    "summary": details().replace("Metric Value", "Average"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(tmp_path, form):
    profile = read(tmp_path, FORMS[form])
    assert (profile.time_us, profile.grid, profile.launches) == (1234.5, (64, 1, 1), 1)
    assert profile.counters == {
        "global_load_requests": 524288,
        "global_load_sectors": 2097152,
        "sectors_per_load": 4,
    }
    assert (profile.stalls, profile.stall_unit) == ({"long_scoreboard": 12.25}, "cycles")


def test_the_largest_launches_are_taken_and_their_median(tmp_path):
    runs = [(64, "ms", "2.50"), (1, "us", "3.00"), (64, "usecond", "900"), (64, "ns", "1,000,000")]
    text = "".join(
        details([("Duration", unit, time)], facts(blocks=blocks)) for blocks, unit, time in runs
    )
    profile = read(tmp_path, text + details(launch=facts(1, "other(int)", 4096)))
    assert (profile.time_us, profile.launches, profile.other_launches) == (1000, 3, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (details([("Duration", "us", "1.234")]), r"csv:2: `1.234` may have a decimal mark"),
        (details([("Duration", "us", "fast")]), r"csv:2: `fast` is not a number"),
        (details([("Duration", "cycle", "12")]), "which is no time"),
        (details()[:-4], r"csv:7: the row is cut short"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ncu said: ERR_NVGPUCTRPERM"),
        ("a,b\n1,2\n", "has no table of kernels"),
        (details(launch=facts(name="other(int)")), "has `other`, but not `copy`"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(PtxscopeError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("saved", "gpu"), [("8,6", "an sm_86 GPU"), ("9", "an sm_90 GPU"), ("#DIV/0!", None)]
)
def test_a_compute_capability_outlasts_a_spreadsheet(tmp_path, saved, gpu):
    assert read(tmp_path, raw().replace("8.6", saved)).gpu == gpu


def test_a_count_has_no_decimals(tmp_path):
    assert read(tmp_path, details([("Duration", "nsecond", "5.312")])).time_us == 5.312


K32, K64 = "_ZN2ns1kILj32ELb1EEEvPf", "_ZN2ns1kILj64ELb1EEEvPf"


@pytest.mark.parametrize(
    ("ours", "theirs", "matched"),
    [
        ([K32, K64], "void ns::k<(unsigned int)32, (bool)1>(float *)", K32),
        ([K32, K64], "void k<64, 1>(T1 *)", K64),
        ([K32, K64], K64, K64),
        ([K32], "k", K32),
        ([K32, K64], "k", None),
        ([K32], "void k<64, 1>(float *)", None),
        (["_Z1kPf", "_Z1kPKi"], "k(const int *)", "_Z1kPKi"),
        (["_ZN12_GLOBAL__N_11kEPf"], "<unnamed>::k(float *)", "_ZN12_GLOBAL__N_11kEPf"),
        (["rms_forward"], "rms_forward", "rms_forward"),
    ],
)
def test_names_match_across_demanglers(ours, theirs, matched):
    assert matches(ours, [theirs]) == ({matched: theirs} if matched else {})


def test_a_diff_shows_them_as_measured(tmp_path):
    source = "__global__ void copy(float* y, const float* x) { *y = x[«0¦1»]; }"
    sides, files = write_pair(tmp_path, source), [tmp_path / "old.csv", tmp_path / "new.csv"]
    files[0].write_text(raw())
    files[1].write_text(raw().replace("2.097152", "16.777216").replace("12.25", "49.00"))
    (kernel,) = ptxscope.diff(*sides, static=True, profiles=files).kernels
    assert kernel.profiles.new.counters["sectors_per_load"] == 32
    shown = cli("diff", *sides, "--static", "--profiles", f"{files[0]},{files[1]}").stdout
    words = " ".join(shown.split())
    assert "measured old measured new sectors per global load 4 32" in words
    assert f"long scoreboard 12.2 {'█' * 5} 49.0 {'█' * 20}" in words
