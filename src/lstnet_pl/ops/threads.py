"""Spreading a serial kernel over the threads that torch is given.

Every kernel is serial and releases the GIL. Numba's own `parallel=True` can abort the process when two threads call
it, or after a fork.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import torch
from numba import njit

T = TypeVar("T")

kernel: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(nogil=True, cache=True, error_model="numpy")
inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(forceinline=True, error_model="numpy")

# Multiply-adds below which waking another thread costs more than it saves.
_LEAST_SHARE = 1 << 20

# After each operation torch's OpenMP threads spin for a while, and would take the cores from a pool of our own. So
# kernels run on those very threads wherever torch's OpenMP has GNU's entry point.
_run_on_team = None if sys.platform == "win32" else getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_TeamTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_pool = ThreadPoolExecutor(thread_name_prefix="lstnet_pl-kernel")


def over_ranges(work: Callable[[int, int], T], count: int, cost: int) -> list[T]:
    """Call `work(start, stop)` at once on ranges that cover `range(count)`, and return the results in order.

    `cost` is the number of multiply-adds in the whole job. `work` should do little but call a kernel.
    """
    parts = max(1, min(torch.get_num_threads(), count, cost // _LEAST_SHARE))
    if parts == 1:
        return [work(0, count)]
    ranges = list(pairwise(count * part // parts for part in range(parts + 1)))
    if _run_on_team is None:
        return list(_pool.map(work, *zip(*ranges)))

    waiting, lock = list(enumerate(ranges)), threading.Lock()
    results: list[Any] = [None] * parts
    errors: list[BaseException] = []

    def drain(_: object) -> None:
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    part, bounds = waiting.pop()
                results[part] = work(*bounds)
        except BaseException as error:  # ctypes would print it and carry on.
            errors.append(error)

    _run_on_team(_TeamTask(drain), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return results
