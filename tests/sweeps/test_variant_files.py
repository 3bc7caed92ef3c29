import gzip
import json
from pathlib import Path

import pytest

from ptxscope import PtxscopeError
from ptxscope.sweeps.variants import reader
from ptxscope.sweeps.variants.listing import Variant, show, shuffled
from ptxscope.sweeps.variants.vocabulary import Vocabulary

VOCABULARY = Vocabulary(["TILE", "tile", "TYPE", "SCALE", "PAD", "float"], in_launch=["TILE"])
WANTED = [
    Variant({"TILE": 16, "TYPE": "float"}, 1250.0),
    Variant({"TILE": 1024, "TYPE": "double"}, 1234500.0),
    Variant({"TILE": 8, "TYPE": "float"}, has_failed=True),
]
CACHE = """{
"device_name": "NVIDIA RTX A4000", "kernel_name": "k", "tune_params_keys": ["TILE", "TYPE"],
"cache": {
"16,float": {"TILE": 16, "TYPE": "float", "time": 1.25, "compile_time": 9},
"1024,double": {"TILE": 1024, "TYPE": "double", "time": 1234.5},
"8,float": {"TILE": 8, "TYPE": "float", "time": "RuntimeFailedConfig"},"""
CLOSED = CACHE[:-1] + "}\n}"


def t4(unit, scale):
    results = [
        {
            "configuration": parameters,
            "invalidity": "runtime" if has_failed else "correct",
            "measurements": [
                {"name": "energy", "value": 3, "unit": "J"},
                {"name": "time", "value": time / scale if time else "Failed", "unit": ""},
            ],
        }
        for parameters, time, has_failed in WANTED
    ]
    return json.dumps({"metadata": {"timeunit": unit}, "results": results})


def read(tmp_path, content):
    (path := tmp_path / "mes réglages").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return reader.read(path, VOCABULARY)


@pytest.mark.parametrize(
    "content",
    [
        "TILE,TYPE,time\n16,float,1.25\n1024,double,1234.5\n8,float,failed",
        "TILE;TYPE;Time (ms)\r\n16;float;1,25\r\n1.024;double;1.234,5\r\n8;float;0".encode(
            "utf-16"
        ),
        "\ufeffsep=;\nRun of May;;\n\nTILE;TYPE;time_s\n16;float;1,25E-3\n1024;double;1,2345\n8;float;x",
        'TILE, TYPE, Kernel time [µs]\n16, float, "1,250"\n"1,024", double, 1234500.0\n8, float, inf',
        "TILE\tTYPE\ttime\n-\t-\t(us)\n16\tfloat\t1250\n1024\tdouble\t1 234 500\n8\tfloat\t1e20",
        "runtimeMs,TILE,TYPE\n1250 us,16,float\n1.2345s,1024,double\nerror 700,8,float",
        ",TILE,TYPE,time,compile_time,GB/s\n0,16,float,1.25,9,1\n1,1024,double,1234.5,9,1\n2,8,float,x",
        "tile,Type,TIME,Remarks\n16.0,float,1.25,fine\n1024,double,1234.5,\n8,float,OOM,too big",
        "TILE,TYPE,Time (µs)\n16,float,1250\n1024,double,1234500\n8,float,0".encode("cp1252"),
        "Kernel,float\nRuns,3\n\nTILE,TYPE,ms\n16,float,1.25\n1024,double,1234.5\n8,float,timed out",
        t4("ms", 1e3)
        .replace('"invalidity": "runtime"', '"correctness": 0')
        .replace('"Failed"', "2"),
        CLOSED,
        gzip.compress(CLOSED.encode()),
        CACHE,
        CACHE + '\n"4,float": {"TILE": 4, "TYPE": "float", "time": 1',
        t4("miliseconds", 1e3),
        t4("microseconds", 1),
    ],
    ids=range(17),
)
def test_each_form_gives_the_same_variants(tmp_path, content):
    assert read(tmp_path, content).variants == WANTED


def test_what_else_a_file_says(tmp_path):
    closed, unclosed = read(tmp_path, CLOSED), read(tmp_path, CACHE)
    assert (closed.gpu, closed.kernel, closed.notes) == ("NVIDIA RTX A4000", "k", ())
    assert "never closed" in unclosed.notes[0]
    table = read(tmp_path, "GPU,S,FAST,GB/s,ms\nA10,1,TRUE,5,1\nA10,1,true,5,3\nA10,2,,5,\n")
    assert table.variants == [Variant({"S": 1, "FAST": 1}, 2000.0), Variant({"S": 2})]
    assert table.gpu == "A10" and "GB/s" in table.notes[0] and "median" in table.notes[1]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("PAD,SCALE,N\n16.0,1.0,1\n,2.0,1", ["PAD=16 SCALE=1.0 N=1", "SCALE=2.0 N=1"]),
        ("PAD,SCALE\n1.0,0.5\n2.0,1.0", ["PAD=1 SCALE=0.5", "PAD=2 SCALE=1.0"]),
        ("TILE,SCALE,N\n3.2e1,1.0,1", ["TILE=32 SCALE=1.0 N=1"]),
        ("SCALE\n1.0\n2.0", ["SCALE=1.0", "SCALE=2.0"]),
    ],
)
def test_integers_that_were_saved_as_floats_are_integers_again(tmp_path, content, shown):
    assert [show(each.parameters) for each in read(tmp_path, content).variants] == shown


def test_a_time_that_tells_of_no_failure_keeps_its_variant(tmp_path):
    table = read(tmp_path, "TILE,time\n1,pending\n2,RuntimeFailedConfig")
    assert table.variants == [Variant({"TILE": 1}), Variant({"TILE": 2}, has_failed=True)]
    assert "pending" in table.notes[0]


def test_a_word_in_a_comment_names_no_parameter(tmp_path):
    files = {
        "/k.cu": b"// Remarks\nint rank[PAD]; /* Notes\n */",
        "/l.toml": b'block = "TILE" # Run',
    }
    (path := tmp_path / "v.csv").write_text(
        "Run,tile,pad,Remarks,Notes,NDEBUG,Rank,Block\n1,2,3,a,b,1,1,1"
    )
    (variant,) = reader.read(path, Vocabulary.of(files, Path("/l.toml"))).variants
    assert variant.parameters == {"TILE": 2, "PAD": 3, "NDEBUG": 1}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('N,time\n1,"1,234"', ":2: `1,234` could be a fraction or thousands"),
        ("N;time\n1;1,5\n2;2.5", ":3: `2.5` is no number here"),
        ("N,time\n1,1,5", ":2: has more cells"),
        ("N,time\n1,3 laps", ":2: `3 laps` is no time"),
        ("N,time\n1,about 3", ":2: `about 3` is no time"),
        ("N,time\n1,#VALUE!", ":2: `#VALUE!` is no time"),
        ("TYPE,type\n1,2", "differ only in letter case"),
        (CLOSED.replace("1.25", '"1,25"'), "`1,25` is no number"),
        ("N,time,median_us\n1,2,3", "both hold times"),
        ("N,M\n1,2\n#DIV/0!,3", ":3: N is `#DIV/0!`"),
        ("N,N\n1,2", "two columns"),
        ("1,2\n3,4", "no header"),
        ("N,time\n", "no variants"),
        ("gpu,N\nA10,1\nB200,1", "A10 and B200"),
        ('N\n"a""b"', "cannot take as a macro"),
        ('{"rows": []}', "neither `cache` nor `results`"),
        (t4("ms", 1)[:-2], ":1: Expecting"),
        (t4("cycles", 1), "`cycles` is no unit"),
        (CLOSED.replace('"TILE": 8,', ""), "8,float: has no `TILE`"),
        (gzip.compress(CLOSED.encode())[:-20], "cannot unzip"),
    ],
    ids=range(20),
)
def test_a_bad_file_is_named(tmp_path, content, words):
    with pytest.raises(PtxscopeError) as caught:
        read(tmp_path, content)
    assert words in str(caught.value) and "mes réglages" in str(caught.value)


def test_a_sample_does_not_depend_on_the_rest_of_the_file():
    variants = [Variant({"A": a, "B": b}) for a in range(10) for b in range(10)]
    order = [each.key for each in shuffled(variants, 0)]
    other = [Variant({"B": b, "A": a}, 1.0) for a in range(9, -1, -2) for b in range(10)]
    keys = [each.key for each in shuffled(other, 0)]
    assert keys == [key for key in order if key in keys] and len(keys) == 50
    assert order != [each.key for each in shuffled(variants, 1)]
