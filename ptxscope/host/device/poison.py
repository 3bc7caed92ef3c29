"""Makes the unwritten bytes of pinned and managed memory known, though the host writes it unseen.

They start as a pattern that is a NaN in every float type. While they hold it, the core takes them
for unwritten.
"""

import numpy as np

from ptxscope.emulator.device import Allocation
from ptxscope.host.device.accesses import BufferAccess
from ptxscope.support.core_interface import CORE

MOST_BYTES = 256 << 20  # of one allocation, since a vast one takes no memory until it is written
_PATTERN = np.array([CORE.kPoison], np.uint32)


def fill(allocation: Allocation) -> None:
    data = allocation.data[:MOST_BYTES]
    whole = data.size & -_PATTERN.itemsize
    data[:whole].view(np.uint32)[:] = _PATTERN
    data[whole:] = _PATTERN.view(np.uint8)[: data.size - whole]
    allocation.is_poisoned = True


def may_hide(allocation: Allocation, access: BufferAccess) -> bool:
    """Whether an access may read a word that is unwritten, and got no poison."""
    if access.end <= MOST_BYTES or access.verb != "reads" or not allocation.is_poisoned:
        return False
    data = allocation.data[max(access.start & -4, MOST_BYTES) : access.end + 3 & -4]
    return not data[: data.size & -4].view(np.uint32).all()
