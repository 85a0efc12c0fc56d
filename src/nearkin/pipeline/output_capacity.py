"""Calling a kernel again with a larger output array. Kernels cannot allocate, and their output's size is unknown."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nearkin.kernels.common.verification import Matches
from nearkin.types import Array


class CapacityPolicy(NamedTuple):
    """How many matches the output holds in successive calls of a kernel.

    Attributes:
        initial: The capacity in the first call.
        resize_factor: Multiplies the capacity after each call.
        soft_limit: The capacity exceeds this only if one row's matches need it to.
    """

    initial: int
    resize_factor: int
    soft_limit: int = sys.maxsize


class PartialOutput(NamedTuple):
    """The result of one call of a resumable kernel.

    Attributes:
        matches: The matches of the rows that it finished.
        next_row: The first row that it did not finish.
        required_capacity: The capacity that would have let it finish that row, or 0 if it does not say.
    """

    matches: Matches
    next_row: int
    required_capacity: int = 0


def resume_until_done(
    call_kernel: Callable[[int, int], PartialOutput],
    rows: range,
    policy: CapacityPolicy,
    cancel_flag: Array | None = None,
) -> Iterator[PartialOutput]:
    """Yield `call_kernel(first_row, capacity)` until it has finished all `rows`, or `cancel_flag` is set."""
    first_row = rows.start
    capacity = policy.initial
    while first_row < rows.stop and not (cancel_flag is not None and cancel_flag[0]):
        output = call_kernel(first_row, capacity)
        yield output
        grown_capacity = policy.resize_factor * capacity
        is_stalled = output.next_row == first_row and not output.required_capacity
        if is_stalled:
            capacity = grown_capacity
        else:
            capacity = max(capacity, min(grown_capacity, policy.soft_limit), output.required_capacity)
        first_row = output.next_row


def retry_until_fits[Output, *Arguments](
    call_kernel: Callable[[int, *Arguments], tuple[Output, int]], capacity: int, *arguments: *Arguments
) -> Output:
    """Call a kernel that cannot resume, and restart it with a larger `capacity` until its output fits.

    Args:
        call_kernel: Takes a capacity and `arguments`. Returns its output, and the capacity that the whole of it needs.
        capacity: The capacity in the first call.
        *arguments: Passed on to `call_kernel`.

    Returns:
        The output of the last call.
    """
    while True:
        output, required_capacity = call_kernel(capacity, *arguments)
        if required_capacity <= capacity:
            return output
        capacity = required_capacity
