"""`strategy=replicate`"""

from collections.abc import Sequence
from functools import partial

import pytorch_lightning as pl
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import nn

from lstnet_pl.errors import UserError
from lstnet_pl.parallel.devices import Device, memory_of
from lstnet_pl.parallel.replicas import Replicas
from lstnet_pl.strategies.hooks import staged


class ReplicateStrategy(SingleDeviceStrategy):
    """Runs the network on `Replicas`. Loss and metrics are computed once, on the gathered output.

    Weights and loss lie on `output_device`. The network is the submodule named `module`; by default the
    LightningModule's `network`, or else a staged model within it, or its only child with weights, or itself.
    """

    strategy_name = "replicate"

    def __init__(
        self,
        devices: Sequence[Device] | None = None,
        output_device: Device | None = None,
        dim: int = 0,
        module: str | None = None,
    ) -> None:
        self.replicas, self.module = Replicas(devices, output_device, dim), module
        self.network: nn.Module | None = None
        super().__init__(memory_of(self.replicas.output_device))

    def setup(self, trainer: pl.Trainer) -> None:
        super().setup(trainer)
        if self.replicas.devices != [self.replicas.output_device]:
            self.network = self._network(trainer.lightning_module)
            self.network.forward = partial(self.replicas, self.network, "forward")

    def teardown(self) -> None:
        if self.network is not None:
            vars(self.network).pop("forward", None)
        super().teardown()

    def _network(self, task: pl.LightningModule) -> nn.Module:
        if self.module is not None:
            return task.get_submodule(self.module)
        children = [child for child in task.children() if next(child.parameters(), None) is not None]
        own_forward = type(task).forward is not pl.LightningModule.forward
        for found in (
            getattr(task, "network", None),
            staged(task),
            children[0] if len(children) == 1 else None,
            task if own_forward else None,
        ):
            if isinstance(found, nn.Module) and type(found).forward is not nn.Module.forward:
                return found
        raise UserError(f"it is unclear which part of {type(task).__name__} to replicate; name it with module=")
