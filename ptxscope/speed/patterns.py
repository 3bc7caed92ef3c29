"""A wasteful request's addresses, in words."""

import itertools
from collections import Counter

from ptxscope.emulator.traffic import SECTOR_BYTES
from ptxscope.speed.machine import WORD_BYTES
from ptxscope.speed.ptx_lines import Requests


def pattern_of(requests: Requests) -> str:
    addresses = [
        address
        for lane, address in enumerate(requests.worst_addresses)
        if requests.worst_lanes >> lane & 1
    ]
    gaps = [abs(b - a) for a, b in itertools.pairwise(addresses)]
    if not gaps:
        return "one lane is active"
    gap, count = Counter(gaps).most_common(1)[0]
    if 2 * count < len(gaps):
        return "lanes are scattered"
    is_shared = not requests.sectors
    width = WORD_BYTES if is_shared else requests.ideal_sectors * SECTOR_BYTES / requests.addresses
    if gap > width:
        return f"lanes are {gap:,} bytes apart"
    if count == len(gaps):
        return f"the first lane is {addresses[0] % SECTOR_BYTES} bytes into a sector"
    run = next(n for n, each in enumerate(gaps, 1) if each != gap)
    return f"groups of {run} lanes are {abs(addresses[run] - addresses[0]):,} bytes apart"
