"""The figures read from a cubin, against ptxas's own report and cuobjdump's listing."""

import re

import pytest

from ptxscope import PtxscopeError
from ptxscope.sass.cubin import Cubin
from ptxscope.toolchain import tools
from tests.support import KERNELS, nvcc, write_pair

pytestmark = pytest.mark.quick

REPORT = re.compile(
    r"entry function '(\S+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads.*?Used (\d+) registers([^\n]*)",
    re.DOTALL,
)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_resources_and_counts(tmp_path, arch):
    _, source = write_pair(tmp_path, (KERNELS / "edits.cu").read_text())
    path = tmp_path / "out.cubin"
    report = nvcc("-cubin", f"-arch={arch}", "-Xptxas", "-v", source, "-o", path).stderr
    cubin = Cubin(path.read_bytes(), "out.cubin")
    listing = tools.run([tools.find_newest("cuobjdump").path, "-sass", path]).stdout
    bodies = dict(re.findall(r"Function : (\S+)(.*?)\.{10}", listing, re.DOTALL))
    rows = REPORT.findall(report)
    assert {row[0] for row in rows} == set(cubin.kernels)
    for name, stack, stores, loads, registers, rest in rows:
        kernel = cubin.kernels[name]
        shared = re.search(r"(\d+) bytes smem", rest)
        assert kernel.registers == int(registers)
        assert kernel.barriers == int(re.search(r"used (\d+) barriers", rest)[1])
        assert kernel.shared_bytes == (int(shared[1]) if shared else 0)
        assert (kernel.spill_store_bytes, kernel.spill_load_bytes) == (int(stores), int(loads))
        assert kernel.stack_bytes in (int(stack), None)
        opcodes = re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+ )?(\w+)", bodies[name])
        padding = re.search(r"BRA( NOP)*$", " ".join(opcodes))[0].split()
        assert len(cubin.code(name)) == 16 * (len(opcodes) - len(padding))
    assert any(kernel.spill_store_bytes for kernel in cubin.kernels.values())
    assert f"sm_{cubin.capability}" == arch
    with pytest.raises(PtxscopeError, match="truncated or damaged"):
        Cubin(path.read_bytes()[:5000], "out.cubin")
