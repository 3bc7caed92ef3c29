"""Members' offsets, against the compiler's own."""

import subprocess

import pytest

from ptxscope.inputs.members import members
from tests.support import nvcc

CODE = """
typedef unsigned short small_t;
enum Mode { kFirst, kLast };
struct Base { using index_t = int64_t; void *__restrict__ q, *k; index_t stride; };
typedef struct { char tag; float3 at; } Point;
struct Flat : public Base {
  static constexpr int kTile = 4;
  bool flag = false;
  __host__ __device__ int rows() const { return flag ? 1 : 2; }
  const float* in[2];
  small_t a, b;
  Mode mode;
  Point point;
  float4 wide;
  unsigned long long last;
};
template <typename T, int N> struct Generic { T value; T* data; size_t dims[N]; int n; };
struct Bits { float* first; int low : 3; int high : 5; float* second; };
struct Aligned { char first; alignas(32) int second; };
struct Either { int first;
#ifdef WIDE
  long extra;
#endif
  float* second; };
struct Virtual { virtual void f(); float* first; };
struct One { struct Params { int a; float* b; }; };
struct Two { struct Params { float* c; int d; }; };
"""
NAMED = {
    "Flat": "q k stride flag in[0] in[1] a b mode point.tag point.at wide last",
    "Generic<double, 3>": "value data dims[0] dims[1] dims[2] n",
    "Generic<char, 1>": "value data dims[0] n",
    "Bits": "first",
    "Aligned": "first",
    "Either": "first",
    "Virtual": "",
    "One::Params": "",
}


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    lines = [
        f'{{ using S = {kind}; printf("%zu ", sizeof(S)); '
        + "".join(f'printf("%zu ", offsetof(S, {each})); ' for each in names.split())
        + 'puts(""); }'
        for kind, names in NAMED.items()
    ]
    headers = "".join(f"#include <{each}>\n" for each in ("cstdio", "cstdint", "cuda_runtime.h"))
    (folder / "m.cpp").write_text(f"{headers}{CODE}int main() {{ {' '.join(lines)} }}")
    nvcc("-w", "-cudart", "none", folder / "m.cpp", "-o", folder / "m")
    printed = subprocess.check_output([folder / "m"], text=True).splitlines()
    return {kind: [*map(int, line.split())] for kind, line in zip(NAMED, printed, strict=True)}


@pytest.mark.parametrize("kind", NAMED)
def test_members_are_named_as_far_as_their_offsets_are_sure(truth, kind):
    size, *offsets = truth[kind]
    assert members(CODE, kind, size) == dict(zip(offsets, NAMED[kind].split(), strict=True))


def test_a_name_that_is_circular_or_means_too_much_ends_the_reading():
    aliases = "".join(f"using Many = Wrapped<Many, {n}>;" for n in range(5000))
    code = f"using A = B; using B = A; {aliases}"
    for kind in ("A", "Many"):
        assert members(f"{code} struct S {{ int a; {kind} b; int c; }};", "S", 12) == {0: "a"}


def test_a_struct_of_another_size_names_nothing():
    assert members(CODE, "Base", 32) == {}
