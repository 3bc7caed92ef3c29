"""A program of the driver's API. It checks its own results; these check what ptxscope reports."""

from pathlib import Path

import pytest

from ptxscope.host import command_runs
from ptxscope.options import Options
from tests.host.building import executable, line_with

SOURCE = Path(__file__).with_name("cuda_programs") / "driver.cu"


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    program = executable(SOURCE, tmp_path_factory.mktemp("driver"))
    return lambda name: command_runs.run([str(program), name], Options(), command_runs.Streams())


@pytest.mark.parametrize("name", ["mixed", "linking", "copies", "graphs", "lookups"])
def test_it_gets_its_results_and_no_fault(part, name):
    assert (result := part(name)).outcome == "passed", result


def test_virtual_memory_keeps_its_bytes_and_ends_where_it_is_mapped(part):
    (fault,) = (result := part("mapping")).all_faults
    assert result.ending.is_success and fault.kind == "out-of-bounds"
    assert fault.caller.endswith(f"driver.cu:{line_with(SOURCE, 'return cuLaunchKernel(')}")


def test_the_call_that_failed_is_named_when_the_command_fails(part):
    (note,) = part("unchecked").notes
    assert f"driver.cu:{line_with(SOURCE, '// it fails')}: cuModuleGetFunction" in note
    assert "CUDA_ERROR_NOT_FOUND" in note
