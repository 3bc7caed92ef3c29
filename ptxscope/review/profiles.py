"""Gives each kernel what Nsight Compute measured for its two sides."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ptxscope.results import KernelDiff, Profiles
from ptxscope.review.subjects import Subject
from ptxscope.speed.profiles.summary import Export


def with_profiles(
    kernels: Sequence[KernelDiff], found: Sequence[Subject], exports: Sequence[Export]
) -> Iterator[KernelDiff]:
    before = exports[0].of([each.old.symbol for each in found if each.old])
    after = exports[1].of([each.new.symbol for each in found if each.new])
    for kernel, subject in zip(kernels, found, strict=True):
        old = before.get(subject.old.symbol) if subject.old else None
        new = after.get(subject.new.symbol) if subject.new else None
        yield replace(kernel, profiles=Profiles(old=old, new=new))
