import torch
import triton
import triton.language as tl


@triton.jit
def kept_kernel(out, query_starts, kept_starts, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    start = tl.load(kept_starts + request)
    count = tl.load(kept_starts + request + 1) - start
    first = tl.load(query_starts + request)
    for done in range(0, count, BLOCK):
        token = done + tl.arange(0, BLOCK)
        tl.store(out + start + token, first + token, token < count)


def kept_tokens(query_starts, rejected):
    """The index of every token, but for each request's last `rejected`."""
    kept_starts = torch.zeros_like(query_starts)
    kept_starts[1:] = (query_starts.diff() - rejected).cumsum(0)
    out = query_starts.new_empty(int(kept_starts[-1]))
    kept_kernel[(len(rejected),)](out, query_starts, kept_starts, 1024)
    return out
