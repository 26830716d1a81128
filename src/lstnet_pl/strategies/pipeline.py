"""`strategy=pipeline`"""

from collections.abc import Callable, Mapping, Sequence

from pytorch_lightning.strategies import SingleDeviceStrategy

from lstnet_pl.parallel.devices import Device, existing, memory_of
from lstnet_pl.parallel.pipeline import Pipeline
from lstnet_pl.strategies.hooks import KeepsPlacement


class PipelineStrategy(KeepsPlacement, SingleDeviceStrategy):
    """Places the stages of the LightningModule's network on several devices. The arguments are `Pipeline`'s."""

    strategy_name = "pipeline"

    def __init__(
        self,
        devices: Sequence[Device] | None = None,
        placement: Mapping[str, Device | None] | None = None,
        balance: bool = False,
        micro_batches: int | None = None,
        report: Callable[[str], None] | None = print,
    ) -> None:
        named = {stage: existing(device) for stage, device in (placement or {}).items() if device is not None}
        self.pipeline = Pipeline(devices or list(named.values())[:1] or None, named, balance, micro_batches, report)
        super().__init__(memory_of(self.pipeline.devices[0]))
