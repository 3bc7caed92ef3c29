"""What is known of the names that host code takes from CUDA, PyTorch and the standard libraries."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ptxscope.compare.host import points, terms
from ptxscope.compare.host.terms import NONE, ONE, ZERO, Term, constant, make, named

TUNING = ("num_warps", "num_stages", "maxnreg", "waves_per_eu")  # Triton's, for speed alone
# Calls that copy, fill, allocate, launch or order. Those that only ask something are left out.
CUDA_REQUEST = re.compile(
    r"cu(?:da)?(?:Mem(?:cpy|set|Alloc|Free|Map|Unmap|Create|Host)|Malloc|Free|Host(?:Alloc|Reg|Unreg)"
    r"|Launch|\w*Synchronize|Stream(?:Create|Destroy|Wait|Begin|End|Write)|EventRecord"
    r"|Graph(?:Launch|Add|Exec)|CreateTexture|CreateSurface|TensorMapEncode)\w*"
    r"|cublas(?:LtMatmul|[SDHCZ][a-z]{3,4}(?:Strided)?(?:Batched)?(?:Ex)?|Gemm\w*|SetStream)(?:_v2)?"
    r"|thrust(?:::(?!raw_|make_|device_p|[a-z_]+<|plus|minus|max|min)[a-z_]+)?|cub(?:::Device.*)?"
)
PYTHON_REQUEST = re.compile(
    r"synchronize|wait_stream|wait_event|record_stream|record_event|set_stream"
    r"|memcpy_\w+|memset_d\w+|mem_alloc\w*|copy_to_(?:host|device)"
)
_ALLOCATES = re.compile(r"cu(?:da)?(?:Malloc|HostAlloc|MemAlloc|MemHostAlloc|\w*Create)\w*")
_WAITS = re.compile(r"\w*[sS]ynchronize|cu\w*WaitEvent|wait_stream|wait_event|record_stream")
_FILLS = re.compile(r"mem(?:set|cpy|move)|fill(?:_n)?|iota|generate(?:_n)?|sort|shuffle|fread")
_SAME_DATA = re.compile(r"data|(?:const_|mutable_)?data_ptr|packed_accessor\d*|get|detach")
_SIZEOF = {
    1: "char|bool|u?int8_t|(un)?signed char",
    2: "(unsigned )?short|u?int16_t|(__)?half|(__)?nv_bfloat16",
    4: "float|int|unsigned( int)?|u?int32_t|(__)?half2",
    8: r"double|size_t|u?int64_t|(unsigned )?long( long)?|(float|u?int)2|.*\*",
    16: "(float|u?int)4|double2",
}
_VALUES = {"cudaSuccess": ZERO, "CUDA_SUCCESS": ZERO, "CUBLAS_STATUS_SUCCESS": ZERO, "NULL": ZERO}
_OTHER_PLATFORMS = ("xpu", "npu", "mps", "hip", "rocm", "hpu", "mlu")
_EVERY_INDEX = make("slice", NONE, NONE, NONE)
_SAME_VALUE = ("move", "forward", "tuple", "list", "constexpr")
_SYNONYMS = {"sqrtf": "sqrt", "ceilf": "ceil", "floorf": "floor", "fminf": "min", "fmaxf": "max"}


def is_request(name: str, callee: Term) -> bool:
    is_context = name == "stream" and terms.show(callee).endswith("cuda.stream")
    return is_context or bool(CUDA_REQUEST.fullmatch(name) or PYTHON_REQUEST.fullmatch(name))


def is_guard(context: Term) -> bool:
    """Whether `with` this chooses the device."""
    callee = context.args[0] if context.op == "call" else NONE
    return bool(re.fullmatch(r"(?i)device|device_of|\w*device_?guard", str(callee.value)))


def sets_device(name: str) -> bool:
    return bool(re.fullmatch(r"(?:cuda|Maybe)?SetDevice|set_device|select_device", name))


def is_current_stream(term: Term) -> bool:
    return any(each.value == "getCurrentCUDAStream" for each in terms.subterms(term))


def is_wait(name: str) -> bool:
    return bool(_WAITS.fullmatch(name))


def is_output(name: str, slot: str) -> bool:
    return slot == "argument 1" and bool(_ALLOCATES.fullmatch(name))


def is_status(name: str) -> bool:
    """Whether it returns a status, which is taken to be success."""
    return bool(re.match(r"cu(?:da|blas)?(?!CreateChannel|Extent|Pos|Pitched)[A-Z]", name))


def is_exit(name: str) -> bool:
    return name in ("exit", "_exit", "abort", "terminate", "AT_ERROR", "__builtin_unreachable")


def is_check(name: str) -> bool:
    return name in ("assert", "TORCH_CHECK", "AT_ASSERTM", "TORCH_INTERNAL_ASSERT", "_check")


def is_failure(value: Term, function: str) -> bool:
    """Whether a C function that returns this reports an error."""
    if value.op == "name" and re.search(r"ERROR|INVALID|FAIL|Error", value.value):
        return True
    return function == "main" and value.op == "constant" and value not in (ZERO, NONE)


def is_other_platform(term: Term) -> bool:
    return term.op == "constant" and term.value in _OTHER_PLATFORMS


def is_source(value: object) -> bool:
    return isinstance(value, str) and bool(re.search(r"__global__|__device__|;\s*(?:\n|$)", value))


def changed_by(call: ast.Call) -> Any:
    """The argument or object that a call changes, if its result is not used."""
    if out := next((each.value for each in call.keywords if each.arg == "out"), None):
        return out
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
    if _FILLS.fullmatch(name) and isinstance(call.func, ast.Name) and call.args:
        return call.args[0]
    changes = (
        r"\w*[^_]_|append|extend|update|insert|pop|fill|sort|push_back|emplace_back|resize|assign"
    )
    return (
        call.func.value
        if isinstance(call.func, ast.Attribute) and re.fullmatch(changes, name)
        else None
    )


def value_of(name: str) -> Term:
    if re.fullmatch(r"defined\(\w*(?:HIP|ROCM|MUSA)\w*\)", name):
        return ZERO
    first, *rest = name.strip(".").split(".")
    found = _VALUES.get(name) or named(first)
    for each in rest:
        found = terms.attribute(found, each)
    return found


def attribute(term: Term, name: str) -> Term:
    if name == "hip" and term.value == "version":
        return NONE
    return terms.attribute(term, "shape" if name == "sizes" else name)


def dim3(*sizes: Term) -> Term:
    if (
        len(sizes) == 1
        and sizes[0].op == "if"
        and any(e.op == "tuple" for e in terms.subterms(*sizes[0].args[1:]))
    ):
        return terms.choice(sizes[0].args[0], *map(dim3, sizes[0].args[1:]))
    listed = sizes[0].args if len(sizes) == 1 and sizes[0].op == "tuple" else sizes
    return make("tuple", *(*listed, ONE, ONE, ONE)[:3])


def special(name: str, args: Sequence[Term]) -> Term:
    """One of the forms that C++ is translated to."""
    if name == "dim3":
        return dim3(*args)
    if name == "truth":
        return terms.truth(*args)
    if name == "narrow" and args[0].is_wide:
        return args[0]
    if name == "int" and args[0].op == "constant" and isinstance(args[0].value, int):
        return args[0]
    if name == "sizeof":
        sizes = (n for n, kinds in _SIZEOF.items() if re.fullmatch(kinds, str(args[0].value)))
        return make("wide", constant(size)) if (size := next(sizes, 0)) else make(name, *args)
    if name == "buffer" or (name == "object" and len(args) < 2):
        return make("buffer", *(args if name == "object" else ()))
    return make(name, *args)


def applied(callee: Term, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term | None:
    """The value of a call, if it is known what the function does."""
    if callee.op not in ("name", "attr"):
        return None
    name = _SYNONYMS.get(callee.value, callee.value)
    owner = callee.args[0] if callee.op == "attr" else None
    if owner and not (
        owner.op == "name" and owner.value in ("math", "triton", "torch", "np", "numpy", "tl")
    ):
        return _method(owner, name, [*args, *keywords.values()])
    if re.fullmatch(r"is_(?:torch_)?(?:hip|rocm|xpu|npu|mlu)(?:_available)?", name):
        return ZERO
    if name in ("cdiv", "ceil_div", "ceildiv") and len(args) == 2:
        return make("//", make("-", make("+", *args), ONE), args[1])
    if (
        name in points.FUNCTIONS
        and args
        and not keywords
        and (args[1:] or name not in ("min", "max"))
    ):
        return make(name, *args)
    if name in ("pow", "powf") and len(args) == 2:
        return make("**", *args)
    if name == "dim3":
        return dim3(*args)
    if name in ("malloc", "calloc"):
        return make("buffer", *[ZERO] * (name == "calloc"))
    if name == "dict" and not args:
        return make(
            "record",
            named(name),
            *dict(sorted(keywords.items())).values(),
            value=tuple(sorted(keywords)),
        )
    if match := re.fullmatch(r"(zeros|ones|full)(_like|)", name):
        empty = terms.attribute(owner, f"empty{match[2]}") if owner else named(f"empty{match[2]}")
        if match[1] != "full":
            return make("filled", called(empty, args, keywords), constant(int(name[0] == "o")))
        if args[1:]:
            return make("filled", called(empty, [args[0], *args[2:]], keywords), args[1])
    if len(args) != 1 or keywords:
        return None
    if name == "len":
        return terms.element(terms.attribute(args[0], "shape"), ZERO)
    casts = {"int": "wide", "float": "float", "bool": "truth"}
    return make(casts[name], *args) if name in casts else args[0] if name in _SAME_VALUE else None


def _method(owner: Term, name: str, args: Sequence[Term]) -> Term | None:
    if name == "contiguous" and not args:
        test = called(terms.attribute(owner, "is_contiguous"), [], {})
        return owner if owner.op == "contiguous" else make("contiguous", owner, test)
    if name in ("size", "shape", "stride") and len(args) < 2:
        whole = terms.attribute(owner, "shape" if name == "size" else name)
        return terms.element(whole, args[0]) if args else whole
    if name in ("numel", "dim") and not args:
        return terms.attribute(owner, "ndim" if name == "dim" else name)
    if _SAME_DATA.fullmatch(name) and not args:
        return owner
    return make(name, owner) if name == "bit_length" else None


def changed(whole: Term, *by: Term) -> Term:
    """`by` is a call, or an index and a value. To fill a new array is to allocate it filled."""
    if whole.op == "call" and whole.args[0].value in ("empty", "empty_like"):
        first = by[0]
        if first.op == "call" and first.args[0].value in ("zero_", "fill_"):
            return make("filled", whole, (*first.args, ZERO)[1])
        if by[1:] and set(first.args if first.op == "tuple" else [first]) == {_EVERY_INDEX}:
            return make("filled", whole, by[1])
    return make("changed", whole, *by)


def decorator(term: Term) -> Term:
    """One from a library is known by its arguments, since libraries move them between modules."""
    callee, *args = term.args if term.op == "call" else [term]
    is_foreign = callee.op in ("name", "attr")
    return make("tuple", *args) if is_foreign else term


def called(callee: Term, args: Sequence[Term], keywords: Mapping[str, Term]) -> Term:
    """A call of an unknown function. PyTorch takes a shape whole or in parts, and `dim` by name."""
    name = callee.value if callee.op in ("name", "attr") else ""
    if name in ("view", "reshape", "empty", "expand", "permute", "new_empty") and len(args) == 1:
        args = (
            args[0].args
            if args[0].op in ("tuple", "*") and (args[0].op == "tuple" or not args[0].args[1:])
            else args
        )
    if re.fullmatch(r"get_device_(?:capability|properties|name)", name):
        args = []
    listed = [*args, *(term for key, term in keywords.items() if key in ("dim", "axis"))]
    # All tensors are taken to be on one device, however it is named.
    others = sorted(key for key in keywords if key not in ("dim", "axis", "device", "device_type"))
    return make("call", callee, *listed, *(make("keyword", keywords[k], value=k) for k in others))
