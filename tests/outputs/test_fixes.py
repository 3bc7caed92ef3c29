"""Values are compared beside a fault, so a fix can be told from another bug."""

import pytest

import ptxscope
from tests.support import write_pair

SOURCE = """
#define T threadIdx.x
#define MIRROR(barrier, value) { __shared__ int s[64]; s[T] = x[T]; __syncthreads(); int v = s[63 - T]; barrier; s[T] = value; __syncthreads(); y[T] = s[T ^ 1]; }
__global__ void barrier_added(int* x, int* y) MIRROR(«¦__syncthreads()», v * 3)
__global__ void barrier_and_bug(int* x, int* y) MIRROR(«¦__syncthreads()», v * «3¦4»)
__global__ void barrier_and_edge(int* x, int* y) MIRROR(«¦__syncthreads()», «v¦min(v, 5000)» * 3)
__global__ void barrier_lost(int* x, int* y) MIRROR(«__syncthreads()¦», v * 3)
__global__ void racy_refactoring(int* x, int* y) MIRROR(, «v * 3¦v * x[64] + v * (3 - x[64])»)
__global__ void racy_bug(int* x, int* y) MIRROR(, v * «3¦4»)
__global__ void made_atomic(int* x, int* y) { «x[64] += x[T]¦atomicAdd(x + 64, x[T])»; }
__global__ void made_atomic_wrongly(int* x, int* y) { «x[64] += x[T]¦atomicSub(x + 64, x[T])»; }
__global__ void guard_added(int* x, int* y) { y[T] = «x[T + 2]¦T < 63 ? x[T + 2] : 5»; }
__global__ void guard_and_bug(int* x, int* y) { y[T] = «x[T + 2]¦T < 60 ? x[T + 2] : 5»; }
__global__ void nothing_defined(int* x, int* y) { y[T] = x[«T + 100¦T»]; }
__global__ void clocked(int* x, int* y) { «¦clock(); clock();» y[T] = clock(); }
__global__ void benign(int* x, int* y) { «¦if (x[64] != 1)» x[64] = 1; }
__global__ void unordered(int* x, int* y) { y[T] = «atomicAdd¦atomicSub»(x, «1¦-1») «¦+ x[64] * (T > 64)»; }
"""
# The verdict, the side, and what the values do.
CASES = {
    "barrier_added": ("fault", "old", "same"),
    "barrier_and_bug": ("fault", "old", "differ"),
    "barrier_and_edge": ("fault", "old", None),
    "barrier_lost": ("fault", "new", "same"),
    "racy_refactoring": ("fault", "both", "same"),
    "racy_bug": ("fault", "both", "differ"),
    "made_atomic": ("fault", "old", "same"),
    "made_atomic_wrongly": ("fault", "old", "differ"),
    "guard_added": ("fault", "old", "same"),
    "guard_and_bug": ("fault", "old", "differ"),
    "nothing_defined": ("fault", "old", None),
    "clocked": ("not_run", None, None),
    "benign": ("same", None, None),
    "unordered": ("same", None, None),
}
LAUNCH = """grid = 1
block = 64
args = [{ name = "x", dtype = "int32", shape = 65 }, { name = "y", dtype = "int32", shape = 64, output = true }]
""" + "".join(f'[[kernels]]\nkernel = "{name}"\n' for name in CASES)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    paths = write_pair(tmp_path_factory.mktemp("fixes"), SOURCE, LAUNCH)
    found = ptxscope.diff(*paths, arch="sm_80", cpu=True, estimate=False)
    return {each.name: each for each in found.kernels}


@pytest.mark.parametrize("name", CASES)
def test_case(kernels, name):
    outputs = kernels[name].outputs
    assert (outputs.verdict, outputs.side, outputs.values) == CASES[name], outputs
    assert (outputs.witness is not None) == (outputs.values == "differ")


def test_a_fix_shelters_no_bug_that_needs_a_search(kernels):
    assert kernels["barrier_added"].outputs.outcome == "passed"
    assert kernels["barrier_and_edge"].outputs.outcome == "unknown"


def test_what_is_harmless_is_noted(kernels):
    assert any("benign race on `x`" in note for note in kernels["benign"].notes)
    assert any("order in which its atomics" in note for note in kernels["unordered"].notes)
    assert not any("race" in note for note in kernels["barrier_added"].notes)
