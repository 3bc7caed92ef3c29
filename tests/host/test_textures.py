"""Arrays, textures and surfaces in a CUDA program, which checks its own results."""

import pytest

import ptxscope
from ptxscope.host import command_runs
from ptxscope.options import Options
from tests.host.building import PROGRAMS, executable

SOURCE = PROGRAMS.with_name("cuda_programs") / "textures.cu"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return str(executable(SOURCE, tmp_path_factory.mktemp("textures")))


@pytest.mark.parametrize("part", ["arrays", "plain_memory", "refusals"])
def test_a_correct_program_gets_its_results_and_no_fault(program, part):
    result = command_runs.run([program, part], Options(), command_runs.Streams())
    assert result.ending.is_success and not (
        result.all_faults or result.all_not_run or result.notes
    ), result


def test_a_copy_past_a_row_and_a_destroyed_texture_are_faults(program):
    result = command_runs.run([program, "mistakes"], Options(), command_runs.Streams())
    (copy,), ((fetch,),) = result.faults, (each.faults for each in result.kernels)
    assert "writes bytes 4 to 35 of a row of `cudaMallocArray at" in copy.message
    assert "uses a texture that was destroyed" in fetch.message


def test_recorded_launches_are_replayed_with_their_objects(tmp_path):
    paths, text = (tmp_path / "old.cu", tmp_path / "new.cu"), SOURCE.read_text()
    text = text.replace("EXPECT(", "(void)(").replace("expect.h", f"{SOURCE.parent}/expect.h")
    paths[0].write_text(text)
    paths[1].write_text(text.replace("2 * old", "3 * old").replace("t, 1, 1, 1", "t, 1, 1, 1.5"))
    review = ptxscope.diff(
        *paths, run="{} arrays", cpu=True, estimate=False, kernel=["twice", "deep"]
    )
    outputs = {each.name: each.outputs for each in review.kernels}
    assert (outputs["twice"].verdict, outputs["deep"].verdict) == ("differ", "same"), outputs
    assert outputs["twice"].witness.buffer == "s"
