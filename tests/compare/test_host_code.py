"""Two versions of host code ask the same of the device for every input, or there is a witness."""

import re

import pytest

from ptxscope.compare.host import differences, effort, points
from ptxscope.compare.host.project import Project
from ptxscope.compare.host.sides import Sides, Unseen

pytestmark = pytest.mark.quick

CUDA = """
#define CDIV(a, b) (((a) + (b) - 1) / (b))
#define CHECK(call) do { cudaError_t e = (call); if (e != cudaSuccess) { printf("%d", e); exit(1); } } while (0)
constexpr int kThreads = 256;
template <class T> __global__ void k(T* y, int n, int first) {}
inline int up(int a, int b) { return (a - 1) / b + 1; }
GLOBAL
template <class T> void run(T* y, const T* host, int n, int m, int mode, cudaStream_t s) {
  BODY
}
"""
TRITON = """
import math, torch, triton
@triton.jit
def k(x, y, n, scale, BLOCK): ...
GLOBAL
def run(x, y, n, d, bias=None):
    BODY
"""
LAUNCH = "k<<<1, 1>>>(y, n, 0);"
CALL = "k[(n,)](x, y, n, 1, 64)"


def found(frame, suffix, body):
    outside, _, body = body.rpartition("§")
    text = frame.replace("GLOBAL", outside).replace("BODY", body.replace("\n", "\n    "))
    old, new = (
        Project({suffix: re.sub(r"(?s)«(.*?)¦(.*?)»", rf"\{side}", text)}) for side in (1, 2)
    )
    sides = Sides(old, new, [(suffix, suffix)], ["k"], Unseen())
    pairs = [(a, b) for a, b in sides.pairs() if sides.reached(old, a) | sides.reached(new, b)]
    assert pairs
    return [each for pair in pairs for each in differences.between(sides, *pair)]


@pytest.mark.parametrize(
    ("body", "slot"),
    [
        ("k<<<«(n + 255)¦n» / 256, 256>>>(y, n, 0);", "the grid"),
        ("dim3 grid(n, m); grid.y = «m¦min(m, 65535)»; k<<<grid, 1>>>(y, n, 0);", "the grid"),
        ("#define HALF(a) («(a)¦a» / 2)\n§k<<<HALF(n + 1), 1>>>(y, n, 0);", "the grid"),
        ("int f(int n) { return «n / 4 + 1¦n / 4»; }§k<<<f(n), 1>>>(y, n, 0);", "the grid"),
        (
            "void f(int n, int& b) { b = «n¦64»; }§int b; f(n, b); k<<<1, b>>>(y, n, 0);",
            "the block",
        ),
        (
            "void f(int n, int* b) { if (n) *b = «n¦9»; }§int b; f(n, &b); k<<<1, b>>>(y, n, 0);",
            "the block",
        ),
        ("int b = 1; while (b < «n¦n / 2») b *= 2; k<<<1, b>>>(y, n, 0);", "the block"),
        ("k<<<1, 1, n * «sizeof(T)¦4»>>>(y, n, 0);", "the shared memory"),
        ("k<<<1, 1«, 0, s¦»>>>(y, n, 0);", "the stream"),
        ("k<<<1, 1>>>(y, n, «m¦0»);", "`first`"),
        (
            "int b = 8; if (mode == 3 && m == 64 && n == 9) b = «16¦32»; k<<<1, b * 2>>>(y, n, 0);",
            "the block",
        ),
        ("k<<<1, 1>>>(y« + m¦», n, 0);", "`y`"),
        ("cudaMemcpy(y, host, n * «sizeof(T)¦4», cudaMemcpyDefault);", "argument 3"),
        ("T* p; CHECK(cudaMalloc(&p, «(size_t)¦»n * m));", "argument 2"),
        ("T h[9]; for (int i = 0; i < «m¦9»; ++i) h[i] = i; cudaMemcpy(y, h, 9, 0);", "argument 2"),
        (f"if (mode «>¦>=» 3) {LAUNCH}", "the condition"),
        (f"«¦if (mode == 7) return;» {LAUNCH}", "the condition"),
        (f"«if (n == 0) return;¦» {LAUNCH}", "the condition"),
        (
            f"switch (mode) {{ case 1: cudaMemset(y, 0, n); «break;¦» case 2: {LAUNCH} }}",
            "",
        ),
        ("thrust::fill(y, y + «n¦64», 0);", "argument 2"),
        (f"{LAUNCH} «cudaStreamSynchronize(s);¦»", ""),
        (f"«cudaMemset(y, 0, n);¦» {LAUNCH} «¦cudaMemset(y, 0, n);»", "the order"),
        (f"«const at::cuda::OptionalCUDAGuard guard(device_of(y));¦» {LAUNCH}", "the device"),
        (f"«c10::cuda::CUDAGuard g{{m}};¦» {LAUNCH} «¦c10::cuda::CUDAGuard g{{m}};»", "the device"),
        (f"cudaSetDevice(m); «CHECK(cudaSetDevice(mode));¦» {LAUNCH}", "the device"),
        ("k<<<1, 1«, 0, at::cuda::getCurrentCUDAStream()¦»>>>(y, n, 0);", "the stream"),
        ("if (m) goto end; return; end: cudaMemset(y, 0, «n¦1»);", "argument 3"),
        ("size_t z = n;" + "z *= z;" * 40 + "cudaMemset(y, 0, z« + 1¦»);", "argument 3"),
        pytest.param(
            "const int t[] = {«1¦2»" + ", 1" * 9000 + "};§k<<<t[n], 1>>>();", "the grid", id="table"
        ),
        ("if (m) exit(1);" * 60 + "k<<<«n¦1», 1>>>(y, n, 0);", "the grid"),
        ('AT_DISPATCH(y, "k", ([&] { k<<<«n¦64», 1>>>(y, n, 0); }));', "the grid"),
    ],
)
def test_another_request_in_cuda(body, slot):
    assert [each.slot for each in found(CUDA, "a.cu", body)] == [slot]


@pytest.mark.parametrize(
    "body",
    [
        "k<<<«(n + 255) / 256, 256¦CDIV(n, kThreads), kThreads»>>>(y, n, 0);",
        "k<<<«(n + 255) >> 8¦up(n, 256)», 256>>>(y, n, 0);",
        "k<<<«CDIV(n, 256)¦(int)ceil(n / 256.0)», 256>>>(y, n, 0);",
        "«¦const dim3 grid(n, 1), block{32};» k<<<«n, 32¦grid, block, 0, 0»>>>(y, n, 0);",
        "T* «p¦q»; «cudaMalloc(&p, n)¦CHECK(cudaMalloc((void**)&q, n))»; k<<<1, 1>>>(«p¦q», n, 0);",
        "«¦size_t bytes = sizeof(T) * n;» cudaMemset(y, 0, «n * sizeof(*y)¦bytes»);",
        "cudaMemset(y, 0, «n * m * sizeof(float)¦(size_t)n * m * 4»);",
        f'printf("«one¦two %d»"«¦, n»); «¦std::cout << n;» {LAUNCH}',
        "«¦if (n == 0) return; assert(m > 0); if (m > 9) throw 1;» k<<<n, 1>>>(y, n, 0);",
        f"{LAUNCH} «¦CHECK(cudaGetLastError()); CHECK(cudaDeviceSynchronize());»",
        f"«¦template <class T> void go(T* y, int n) {{ {LAUNCH} }}»§«{LAUNCH}¦go(y, n);»",
        f"«if (mode == 1) {LAUNCH} else cudaFree(y);¦if (mode != 1) cudaFree(y); else {LAUNCH}»",
        f"«if (mode == 1) {LAUNCH}¦switch (mode) {{ case 1: {LAUNCH} break; default: break; }}»",
        "for (int «i¦j» = 0; «i¦j» < m; «i++¦++j») k<<<1, 1>>>(y, n, «i¦j»);",
        "if (auto a = f(); a == (long)a) k<<<«n¦n + 0», 1>>>(y, n, 0); «¦if (n != n) cudaFree(y);»",
        f"«cudaSetDevice(m)¦at::cuda::CUDAGuard guard(y.device())»; {LAUNCH}",
        f"cudaSetDevice(«fastest()¦largest()»); {LAUNCH}",
        f"«cudaSetDevice(0);¦» {LAUNCH}",
        "«¦auto s = at::cuda::getCurrentCUDAStream();» k<<<1, 1«¦, 0, s»>>>(y, n, 0);",
        "P p; «p.d.x = n; p.d.y = p.d.z = 1¦p.d = dim3(n)»; cudaGraphAddNode(&p);",
        "k<<<1, 1>>>(y.«data¦mutable_data_ptr»<T>(), n, 0);",
        "if (n % 256 == 0) k<<<«CDIV(n, 256)¦n / 256», 256>>>(y, n, 0);",
    ],
)
def test_the_same_requests_in_cuda(body):
    assert found(CUDA, "a.cu", body) == []


@pytest.mark.parametrize(
    ("body", "slot"),
    [
        ("k[(«triton.cdiv(n, 64)¦n // 64»,)](x, y, n, 1, 64)", "the grid"),
        (f"«x = x.contiguous()¦pass»\n{CALL}", "`x`"),
        ("k[(n,)](x, y, «x.stride(0)¦x.shape[1]», 1, 64)", "`n`"),
        (f"match d:\n    case 64: n = «1¦2»\n{CALL}", "`n`"),
        (
            "@triton.heuristics({'EVEN': lambda a: «a['n'] % 64 == 0¦True»})\n@triton.jit\n"
            "def even(n, EVEN): ...§even[(1,)](n)",
            "`EVEN`",
        ),
        ("k[(n,)](x, y, n, «d**-0.5¦0.125», 64)", "`scale`"),
        ("def f(n): return «triton.next_power_of_2(n)¦1024»§k[(n,)](x, y, n, 1, f(d))", "`BLOCK`"),
        (f"if bias is not None:\n    x = x «+¦-» bias\n{CALL}", "`x`"),
        (f"{CALL}\nreturn y«.to(x.dtype)¦»", "its result"),
        (f"«torch.cuda.current_stream().wait_stream(bias)¦pass»\n{CALL}", ""),
        (f"«with torch.cuda.device(x.device)¦if True»:\n    {CALL}", "the device"),
        (f"with torch.cuda.device(x.device):\n    pass\n«    ¦»{CALL}", "the device"),
        (f"y = torch.«zeros¦empty»(n)\n{CALL}", "`y`"),
        (f"y = np.«empty((n, 3)); y[:, 0] = -1¦full((n, 3), -1)»\n{CALL}", "`y`"),
        (f"y = torch.«zeros¦ones»(n)\n{CALL}", "`y`"),
        ("async def later(): k[(«n¦1»,)](x, y, n, 1, 64)\nreturn later", "the grid"),
        ("@custom_fwd(«cast_inputs=torch.half¦»)\ndef f(x): k[(1,)](x, 0, 0, 1, 64)§pass", "`x`"),
        ("«@ensure_contiguous¦»\ndef f(x): k[(1,)](x, 0, 0, 1, 64)§pass", "`x`"),
    ],
)
def test_another_request_in_python(body, slot):
    assert slot in [each.slot for each in found(TRITON, "a.py", body)]


@pytest.mark.parametrize(
    "body",
    [
        "k[(«triton.cdiv(n, 64)¦(n + 64 - 1) // 64»,)](x, y, n, 1, 64)",
        "k[«(math.ceil(n / 64),)¦lambda m: (triton.cdiv(n, m['BLOCK']),)»](x, y, n, 1, BLOCK=64)",
        "k[(n,)](x, y, «n, 1, 64¦BLOCK=64, scale=1, n=n, num_warps=8»)",
        "«¦rows, _ = x.shape»\nk[(«x.size(0)¦rows»,)](x, y, n, «d**-0.5¦1 / math.sqrt(d)», 64)",
        "y = torch.empty(n, device=«'cuda'¦x.device»)\nk[(n,)](x, y, n, 1, 64)",
        f"«pass¦x = x.contiguous()»\n{CALL}",
        f"«x = x.contiguous()¦if not x.is_contiguous(): x = x.contiguous()»\n{CALL}",
        f"«¦log.info('%d', n); assert x.is_cuda»\n«¦if d > 9: raise ValueError(d)»\n{CALL}",
        f"«if True¦with torch.cuda.device(x.device)»:\n    {CALL}",
        f"y = torch.«empty¦zeros»(n)\n{CALL}",
        f"y = np.«empty((n, 3)); y[:, :] = -1¦full((n, 3), -1)»\n{CALL}",
        f"y = torch.«empty_like(x); y.zero_()¦zeros_like(x)»\n{CALL}",
        "@«cuda.amp.custom_fwd¦amp.custom_fwd(device_type='cuda')»\ndef f(x): k[(1,)](x)§pass",
        "def other[T](): print(«1¦2»)§k[(«n¦n + 0»,)](x, y, n, 1, 64)",
        "«¦SIZE = 64»§k[(n,)](x, y, n, 1, «64¦SIZE»)",
        "«SIZE = 64¦if device() == 'xpu':\n  SIZE = 8\nelse:\n  SIZE = 64»§k[(n,)](x, y, n, 1, SIZE)",
        "def _f(x): k[(1,)](«x¦x.contiguous()», 0, 0, 1, 64)§_f(«x.contiguous()¦x»)",
        "def f(x«¦, scale=1»): k[(1,)](x, 0, 0, «1¦scale», 64)§f(x)",
        f"{CALL}\nreturn y.«view(*x.shape).sum(0)¦reshape(x.shape).sum(dim=0)»",
    ],
)
def test_the_same_requests_in_python(body):
    assert found(TRITON, "a.py", body) == []


def test_an_edit_to_python_that_cannot_be_parsed_is_not_passed():
    with pytest.raises(effort.NotComparable, match="cannot parse"):
        found(TRITON, "a.py", "k[(«n¦1»,)](x, y, n, 1, 64) ?? syntax_to_come")


def test_the_witness_is_right():
    (only,) = found(CUDA, "a.cu", "k<<<«(n + 255)¦n» / 256, 256>>>(y, n, 0);")
    n = int(points.described(only.point).removeprefix("n = "))
    assert n % 256 and only.point[:2] == ((-(-n // 256), 1, 1), (n // 256, 1, 1))


def test_a_file_that_one_side_alone_has_read_is_no_edit(tmp_path):
    paths = [tmp_path / side / "ops.py" for side in ("old", "new")]
    for path in paths:
        path.parent.mkdir()
        path.write_text("from utils import size\ndef run(x): k[(size(x),)](x)\n")
        path.with_name("utils.py").write_text("def size(x): return x.numel()\n")
    read = [paths[0], paths[0].with_name("utils.py")], paths[1:]
    old, new = (Project({str(each): each.read_text() for each in side}) for side in read)
    assert not list(Sides(old, new, [tuple(map(str, paths))], ["k"], Unseen()).pairs())
