"""`strategy=ddp`"""

from collections.abc import Callable, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning import strategies

from lstnet_pl.errors import UserError
from lstnet_pl.parallel.devices import chosen, memory_of
from lstnet_pl.parallel.pipeline import Pipeline
from lstnet_pl.strategies.hooks import KeepsPlacement


class DDPStrategy(KeepsPlacement, strategies.DDPStrategy):
    """Lightning's DDP, where each process may hold a pipeline.

    `devices` has a list for each process of a node; one flat list serves every process. By default each process
    takes the device that Lightning gives it. Other arguments are Lightning's.
    """

    def __init__(
        self,
        devices: Sequence[Any] | None = None,
        micro_batches: int | None = None,
        report: Callable[[str], None] | None = print,
        **lightning: Any,
    ) -> None:
        super().__init__(**lightning)
        self.nested = isinstance(devices, list | tuple) and all(isinstance(own, list | tuple) for own in devices)
        self.devices = None if devices is None else [chosen(own) for own in (devices if self.nested else [devices])]
        self.micro_batches, self.report, self.pipeline = micro_batches, report, None

    @property
    def own_devices(self) -> list[torch.device] | None:
        if self.devices is None:
            return None
        shares_gpus = not self.nested and self.num_processes > 1 and self.devices[0][0].type == "cuda"
        if shares_gpus or (self.nested and len(self.devices) != self.num_processes):
            raise UserError(
                f"strategy.devices has {len(self.devices)} lists for trainer.devices={self.num_processes} processes; "
                "give each its own, as in [[cuda:0,cuda:1],[cuda:2,cuda:3]]"
            )
        return self.devices[self.local_rank if self.nested else 0]

    @property
    def root_device(self) -> torch.device:
        return memory_of(own[0]) if (own := self.own_devices) else super().root_device

    def setup(self, trainer: pl.Trainer) -> None:
        if self.pipeline is None and len(own := self.own_devices or []) > 1:
            self.pipeline = Pipeline(own, micro_batches=self.micro_batches, report=self.report)
        # Only batch norm's buffers drift apart between processes.
        drifting = any(
            getattr(module, "running_mean", None) is not None for module in trainer.lightning_module.modules()
        )
        self._ddp_kwargs.setdefault("broadcast_buffers", drifting)
        super().setup(trainer)

    def determine_ddp_device_ids(self) -> list[int] | None:
        return None if self.pipeline else super().determine_ddp_device_ids()
