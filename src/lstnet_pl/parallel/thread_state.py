"""What torch keeps per thread and a worker must inherit, and what it shares and a worker must not."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _pop_mode, _push_mode
from torch.utils._pytree import tree_map_only

from lstnet_pl.parallel.devices import move

_RANDOM = "dropout", "rand", "bernoulli", "normal", "uniform", "multinomial", "rrelu", "attention", "gumbel"
_generators = threading.Lock()


def carried_state() -> Callable[[], AbstractContextManager[None]]:
    """A context that gives another thread this one's grad mode, autocast and dispatch modes."""
    grad, inference, modes = (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        _get_current_dispatch_mode_stack(),
    )
    casts = {kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)}

    @contextmanager
    def state() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(inference))
            stack.enter_context(torch.set_grad_enabled(grad))
            for kind, dtype in casts.items():
                stack.enter_context(torch.autocast(kind, dtype))
            for mode in modes[len(_get_current_dispatch_mode_stack()) :]:
                _push_mode(mode)
                stack.callback(_pop_mode)
            yield

    return state


class OwnRandomness(TorchFunctionMode):
    """Random functions draw from a sequence that `seed` alone decides, however threads interleave."""

    def __init__(self, seed: int, device: torch.device) -> None:
        super().__init__()
        self.seed = seed
        self.generator = (
            torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
        )

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_random(getattr(function, "__name__", "")):
            return function(*args, **kwargs or {})
        with _generators:
            shared, self.seed = self.generator.get_state(), self.seed + 1
            try:
                self.generator.manual_seed(self.seed)
                return function(*args, **kwargs or {})
            finally:
                self.generator.set_state(shared)


@cache
def _is_random(name: str) -> bool:
    return any(word in name for word in _RANDOM)


def _widened(value: Any, device: torch.device) -> Any:
    """Autocast holds for one kind of device, and weights on the other kind would refuse what it has lowered."""
    other = "cpu" if device.type == "cuda" else "cuda"
    if torch.is_autocast_enabled(device.type) or not torch.is_autocast_enabled(other):
        return value
    return tree_map_only(Tensor, lambda x: x.float() if x.dtype == torch.get_autocast_dtype(other) else x, value)


def run_on(
    device: torch.device, function: Callable[..., Any], seed: int | None, label: str, *arguments: Any
) -> list[Any]:
    """Move the arguments and make the call, as one task of a program. An error comes out with its device named."""
    try:
        with nullcontext() if seed is None else OwnRandomness(seed, device):
            return [function(*_widened(move(arguments, device), device))]
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{error.args[0]} (in {label} on {device})",)
        else:
            error.add_note(f"in {label} on {device}")
        raise
