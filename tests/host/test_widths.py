"""The widths of instructions' memory operands, against objdump's reading of libc and libm."""

import ctypes
import re
import subprocess

from ptxscope.host.cudart.library import SOURCES

WRAPPER = """#include "widths.h"
extern "C" int width(const unsigned char* at) {
  const ptxscope::Width found = ptxscope::width_of(at);
  return found.is_sure ? found.bytes : -found.bytes;
}"""
SIZES = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "XMMWORD": 16, "YMMWORD": 32, "ZMMWORD": 64}
OPERAND = re.compile(
    rf"\t([0-9a-f ]+)\t(?!.*(?:nop|prefetch|fst[cs]w))(.*?\b({'|'.join(SIZES)}) PTR.*)"
)


def test_a_width_is_exact_or_an_upper_bound(tmp_path):
    build = ["g++", "-std=c++17", "-shared", "-fPIC", f"-I{SOURCES}", "-xc++", "-", "-o", "w.so"]
    subprocess.run(build, input=WRAPPER, text=True, cwd=tmp_path, check=True)
    width = ctypes.CDLL(str(tmp_path / "w.so")).width
    found = {}
    for name in ("libc.so.6", "libm.so.6"):
        path = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        listing = subprocess.check_output(["objdump", "-dw", "-Mintel", path], text=True)
        for code, text, size in OPERAND.findall(listing):
            found[text] = width(bytes.fromhex(code)), SIZES[size]
    wrong = [text for text, (got, real) in found.items() if got != real and -got < real]
    assert len(found) > 10_000 and not wrong
    assert sum(abs(got) == real for got, real in found.values()) > 0.95 * len(found)
