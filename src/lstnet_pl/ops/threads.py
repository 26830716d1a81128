"""Spreading a serial kernel over the threads that torch is given.

Every kernel is serial and releases the GIL. Numba's own `parallel=True` can abort the process when two threads call
it, or after a fork.
"""

import ctypes
import itertools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from numba import njit

# Without its runtime Numba cannot allocate, and so counts no references: threads would contend for those counts.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use. The result is kept beside the source, or for a read-only install in the user's cache."""
    try:
        return njit(function, nogil=True, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # Neither can be written.
        return njit(function, nogil=True, **_OPTIONS, **options)


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose sums may be taken in any order, which lets them be vectorised. NaN keeps its meaning."""
    return kernel(function, fastmath={"reassoc"})


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel."""
    return njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


# Multiply-adds below which waking another thread costs more than it saves.
_LEAST_SHARE = 1 << 20

# After each operation torch's OpenMP threads spin for a while, and would take the cores from a pool of our own. So
# work runs on those very threads wherever torch's OpenMP has GNU's entry point.
_openmp = None if sys.platform == "win32" else ctypes.CDLL(torch._C.__file__)
_HAS_TEAM = hasattr(_openmp, "GOMP_parallel")
_TeamTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_pool = ThreadPoolExecutor(thread_name_prefix="lstnet_pl-kernel")


def on_team[T](work: Callable[[int], T], count: int) -> list[T] | None:
    """Call `work(0)` to `work(count - 1)` at once, each on one of torch's threads, or give None if there are too few.

    Within `work`, torch and the kernels use that one thread.
    """
    if _openmp is None or not _HAS_TEAM or count > torch.get_num_threads():
        return None
    numbers, results, errors = itertools.count(), {}, []

    def member(_: object) -> None:
        try:
            # oneDNN plans for the threads that OpenMP reports, and would wait for ever at a barrier for the others.
            # The count holds until the team ends. Asking torch first keeps it from setting its own later.
            torch.get_num_threads()
            _openmp.omp_set_num_threads(1)
            if _openmp.omp_get_num_threads() >= count and (number := next(numbers)) < count:
                results[number] = work(number)
        except BaseException as error:  # ctypes would print it and carry on.
            errors.append(error)

    _openmp.GOMP_parallel(_TeamTask(member), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return [results[number] for number in range(count)] if results else None


def over_ranges[T](work: Callable[[int, int], T], count: int, cost: int) -> list[T]:
    """Call `work(start, stop)` at once on ranges that cover `range(count)`, and return the results in order.

    `cost` is the number of multiply-adds in the whole job. `work` should do little but call a kernel.
    """
    parts = min(torch.get_num_threads(), count, cost // _LEAST_SHARE)
    if parts <= 1:
        return [work(0, count)]

    def part(number: int) -> T:
        return work(count * number // parts, count * (number + 1) // parts)

    return on_team(part, parts) or list(_pool.map(part, range(parts)))
