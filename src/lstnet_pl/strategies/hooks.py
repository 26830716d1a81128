"""What the strategies share: finding the network, and leaving tensors on the devices that they were given."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from lstnet_pl.errors import UserError
from lstnet_pl.parallel.devices import memory_of
from lstnet_pl.parallel.pipeline import Pipeline
from lstnet_pl.stages import run_stages


def staged(task: nn.Module) -> Any:
    """The first module that lists its stages, or None."""
    return next((module for module in task.modules() if hasattr(module, "stages") and hasattr(module, "runner")), None)


class KeepsPlacement:
    """For a strategy that may hold a pipeline. Lightning would move all weights and optimiser state to one device."""

    pipeline: Pipeline | None
    lightning_module: Any
    optimizers: Any
    root_device: Any

    def model_to_device(self) -> None:
        task, root = self.lightning_module, memory_of(self.root_device)
        if self.pipeline is None:
            task.to(root)
            return
        model = staged(task)
        if model is None:
            raise UserError(
                f"{type(task).__name__} holds no model with `stages` and a `runner`; add them, or use replicate"
            )
        self.pipeline.apply(model)
        placed = {module for stage in model.stages for module in stage.module.modules()}
        for module in set(task.modules()) - placed:
            module._apply(lambda tensor: tensor.to(root), recurse=False)
        task._device = root

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, state in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            optimizer.load_state_dict(state)  # torch puts each state beside its weight.

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        balancing = self.pipeline is not None and self.pipeline.unmeasured
        result = super().training_step(*args, **kwargs)  # type: ignore[misc]
        for optimizer in self.optimizers if balancing else []:  # The weights have just moved.
            for weight, state in optimizer.state.items():
                state |= {
                    k: v.to(weight.device) for k, v in state.items() if torch.is_tensor(v) and (v.ndim or v.is_cuda)
                }
        return result

    def teardown(self) -> None:
        if self.pipeline is not None and (model := staged(self.lightning_module)) is not None:
            model.runner = run_stages
        super().teardown()  # type: ignore[misc]
