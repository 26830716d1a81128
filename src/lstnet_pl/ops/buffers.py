"""Memory for kernels."""

import math

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64


def empty(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line.

    NumPy asks for huge pages and torch does not, which makes a large buffer ten times cheaper to touch.
    """
    size = 4 * math.prod(shape)
    spare = np.empty(size + _CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % _CACHE_LINE
    return spare[start : start + size].view(np.float32).reshape(shape)


def zeros(*shape: int) -> np.ndarray:
    array = empty(*shape)
    array.fill(0)
    return array


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def kernels_apply(*tensors: Tensor, on: str = "cpu") -> bool:
    """Whether the kernels of that kind of device can serve these tensors. Twins serve the rest, and tracing."""
    tracing = torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()
    return not tracing and all(
        type(tensor) in (Tensor, torch.nn.Parameter) and tensor.device.type == on and tensor.dtype == torch.float32
        for tensor in tensors
    )
