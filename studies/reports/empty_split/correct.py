import torch
import triton
import triton.language as tl


@triton.jit
def split_kernel(q, k, v, lengths, parts, stride, D: tl.constexpr, SPLITS: tl.constexpr):
    request, split, d = tl.program_id(0), tl.program_id(1), tl.arange(0, D)
    length = tl.load(lengths + request)
    start = tl.cdiv(length, SPLITS) * split
    end = tl.minimum(start + tl.cdiv(length, SPLITS), length)
    if end > start:
        query = tl.load(q + request * D + d)
        top, total, out = float("-inf"), 0.0, tl.zeros([D], tl.float32)
        for first in range(start, end, 16):
            n = first + tl.arange(0, 16)
            at, live = request * stride + n[:, None] * D + d[None, :], n[:, None] < end
            score = tl.where(n < end, tl.sum(tl.load(k + at, live, 0.0) * query, 1), float("-inf"))
            new_top = tl.maximum(top, tl.max(score))
            weight, fade = tl.exp(score - new_top), tl.exp(top - new_top)
            out = out * fade + tl.sum(weight[:, None] * tl.load(v + at, live, 0.0), 0)
            top, total = new_top, total * fade + tl.sum(weight)
        part = parts + (request * SPLITS + split) * (D + 1)
        tl.store(part + d, out / total)
        tl.store(part + D, top + tl.log(total))


@triton.jit
def merge_kernel(parts, lengths, y, D: tl.constexpr, SPLITS: tl.constexpr):
    request, d = tl.program_id(0), tl.arange(0, D)
    length = tl.load(lengths + request)
    top, total, out = float("-inf"), 0.0, tl.zeros([D], tl.float32)
    for split in range(tl.cdiv(length, tl.cdiv(length, SPLITS))):
        part = parts + (request * SPLITS + split) * (D + 1)
        score = tl.load(part + D)
        new_top = tl.maximum(top, score)
        weight, fade = tl.exp(score - new_top), tl.exp(top - new_top)
        out = out * fade + weight * tl.load(part + d)
        top, total = new_top, total * fade + weight
    tl.store(y + request * D + d, out / total)


def decode(q, k, v, lengths, splits=8):
    requests, width = q.shape
    parts, y = q.new_empty(requests, splits, width + 1), torch.empty_like(q)
    split_kernel[(requests, splits)](q, k, v, lengths, parts, k.stride(0), width, splits)
    merge_kernel[(requests,)](parts, lengths, y, width, splits)
    return y
