import random
import re

import pytest

from ptxscope import PtxscopeError, parse_ptx
from ptxscope.ptx import counts, data, parser
from ptxscope.ptx.model import Compound, Float
from ptxscope.toolchain import tools
from tests.support import KERNELS, WHEELS, nvcc

pytestmark = pytest.mark.quick

HEAD = ".version 8.0\n.target sm_90a, debug\n.address_size 64\n"


def kernel(body):
    return parse_ptx(f"{HEAD}.entry k() {{\n{body}\n}}").functions["k"]


def parse_both_ways(text):
    module = parse_ptx(text)
    assert module == parser.parse(text, "plain", shortcuts=False)
    assert len(module.kernels) == len(re.findall(r"\.entry\s+\S+\([^)]*\)[^;{]*\{", text))
    return module


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("features.cu", ["-arch=sm_90a", "-lineinfo"]),
        ("features.cu", ["-arch=sm_100f", "-G"]),
        ("features.cu", ["-arch=sm_75", "-rdc=true"]),
        ("libraries.cu", ["-arch=sm_80", "-lineinfo"]),
    ],
)
def test_what_nvcc_emits(tmp_path, source, flags):
    nvcc("-ptx", *flags, KERNELS / source, "-o", tmp_path / "out.ptx")
    assert len(parse_both_ways((tmp_path / "out.ptx").read_text()).kernels) >= 3


def test_all_the_ptx_in_nvjpeg(tmp_path):
    library = next((WHEELS / "lib").glob("libnvjpeg.so*"))
    tools.run([tools.find_newest("cuobjdump").path, "-xptx", "all", library], cwd=tmp_path)
    texts = sorted((path.read_text() for path in tmp_path.glob("*.ptx")), key=len)
    assert sum(len(parse_ptx(text).kernels) for text in texts) > 100
    for text in texts[:-2]:
        parse_both_ways(text)


def test_counts_follow_the_papers_method(tmp_path):
    nvcc("-ptx", KERNELS / "mixed.cu", "-o", tmp_path / "out.ptx")
    text = (tmp_path / "out.ptx").read_text()
    module = parse_ptx(text)
    found = counts.count(counts.reachable(module, module.kernels[0]))
    plain = len(re.findall(r"^\s+(?!param|retval)[a-z][\w.]*[\s;]", text, re.MULTILINE))
    assert found["ptx_registers"] == sum(map(int, re.findall(r"%\w+<(\d+)>", text)))
    assert found["ptx_unpredicated"] == plain
    assert found["ptx_instructions"] == plain + text.count("\t@") == sum(found["ptx_mix"].values())


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("16*4", 64),
        ("1 ? 2 : 3", 2),
        ("(.s64) 3", 3),
        ("-7/2", -3),
        ("(1 << 4 | 010) + 0b1", 25),
        ("-1 < 1U", 0),
        ("0xFFFFFFFFFFFFFFFF", -1),
        ("1.5e0 * 2.0", Float.of(3.0)),
        ("0fFF800000", Float(0xFF800000, 32)),
        ("[%r+-2048]", Compound("address", ("%r", -2048))),
        ("[g + 2*4]", Compound("address", ("g", 8))),
        ("%r|%p", Compound("pair", ("%r", "%p"))),
        ("{a, _}", Compound("vector", ("a", "_"))),
        ("[%rd, {x, y}]", Compound("tensor", ("%rd", Compound("vector", ("x", "y"))))),
    ],
)
def test_operands(text, operand):
    assert kernel(f"made.up::name.32x32b.2d d, {text};").instructions[0].operands == ("d", operand)


def test_loose_layout():
    body = '.reg.b32 i,r; /* ; */ ld .global .u32 r,[i]; @!p bra L; // ;\n.pragma "a;b"; L: ret;'
    function = kernel(body)
    assert [str(each) for each in function.instructions] == [
        "ld.global.u32 r, [i+0];",
        "@!p bra L;",
        "ret;",
    ]
    assert function.register("i").type == "b32"


def test_nested_blocks_keep_their_names_apart():
    block = "{ .reg .f32 t<2>; L: mov.b32 t1, x; bra L; }"
    first, jump, second, other_jump = kernel(f".reg .b32 x; {block} {block}").instructions
    assert first.operands[0] != second.operands[0] and jump.operands != other_jump.operands
    assert first.operands[1] == second.operands[1] == "x"


def test_data_and_declarations():
    module = parse_both_ways(
        HEAD
        + """.global .attribute(.managed) .s16 g[][3] = {{1, -2}, {4}};
        .global .u8 p[2] = {0XFF(generic(g)), 0xFF00(generic(g)+4)};
        .const .f32 c = 0.5;
        .extern .func stop(.param .b32 a) .noreturn;
        .entry k(.param .u64 .ptr .global .align 1 x) .maxntid 64, 2 {
        T: .branchtargets A, B; P: .callprototype (.param .b32 _) _ (); A: B: ret; }"""
    )
    assert data.image(module.variables["g"]).content.hex() == "0100feff0000040000000000"
    assert data.image(module.variables["c"]).content.hex() == "0000003f"
    assert len(data.image(module.variables["p"]).addresses) == 2
    assert module.functions["k"].parameters[0].alignment == 8
    assert module.functions["k"].directives == {"maxntid": (64, 2)}
    assert module.functions["k"].targets["T"] == ("A", "B")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + ".entry k() {\n  add.u32 a, b c;\n}", r"k.ptx:5:16: syntax error at 'c'"),
        (HEAD + ".entry k() {\n  add.u32 a,", r"k.ptx:5:13: the PTX ends early"),
        ("int main() {}", r"k.ptx:1:1: this is not PTX"),
        (HEAD + ".global .u32 g = 1/0;", r"k.ptx:4:\d+: "),
        (HEAD + ".entry k() " + "{" * 10**6, r"nested deeper than the limit"),
        (HEAD + ".global .u32 g = " + "-" * 10**6, r"nested deeper than the limit"),
        (HEAD + ".global .u8 g[9][999999999999] = {{1}};", r"more than \d+ elements"),
        (HEAD + ".global .u8 g[99999999] = {1};", r"more than \d+ elements"),
        (HEAD + ".global .u8 g[99999999][2] = {{1}};", r"more than \d+ elements"),
    ],
    ids=range(9),
)
def test_errors_name_the_place(text, message):
    with pytest.raises(PtxscopeError, match=message):
        parse_ptx(text, "k.ptx")


def test_damaged_text_parses_alike_both_ways_or_fails_cleanly(tmp_path):
    nvcc("-ptx", "-lineinfo", KERNELS / "mixed.cu", "-o", tmp_path / "out.ptx")
    text, chance = (tmp_path / "out.ptx").read_text(), random.Random(0)

    def outcome(damaged, shortcuts):
        try:
            return parser.parse(damaged, "f", shortcuts)
        except PtxscopeError:
            return None

    for _ in range(120):
        at = chance.randrange(len(text))
        damaged = (
            text[:at] + chance.choice(["", *"{}[];,.-|!0 \n:%"]) + text[at + chance.randrange(3) :]
        )
        assert outcome(damaged, True) == outcome(damaged, False), damaged[at - 30 : at + 30]
