"""`strategy=streams`"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.strategies import SingleDeviceStrategy

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.layers.recurrent import WindowGRU
from lstnet_pl.parallel.devices import Device, chosen, memory_of
from lstnet_pl.parallel.drawing import traced
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.stacks import Stack
from lstnet_pl.parallel.streamed import StreamRunner
from lstnet_pl.strategies.hooks import staged

_TRACED_STEP = 4


class StreamsStrategy(SingleDeviceStrategy):
    """Runs the recurrent layers, `WindowGRU` and `Stack`, through the timestep executor on one device.

    `chunk` is the timesteps per launch, chosen for you by default. `trace` names a file in the trainer's directory
    for a profile of the fifth training step.
    """

    strategy_name = "streams"

    def __init__(
        self,
        devices: Sequence[Device] | None = None,
        max_streams: int | None = None,
        max_parallel_timesteps: int | None = None,
        chunk: int | None = None,
        replay: bool = True,
        trace: str | None = None,
    ) -> None:
        if devices is not None and len(chosen(devices)) > 1:
            raise UserError(
                f"strategy.devices={devices} names several, and streams belong to one; give one, or use pipeline"
            )
        require_count("strategy.chunk", 1 if chunk is None else chunk)
        self.executor, self.chunk, self.replay, self.trace = (
            Executor(max_streams, max_parallel_timesteps),
            chunk,
            replay,
            trace,
        )
        self.undo = ExitStack()
        super().__init__(memory_of(chosen(devices)[0]))

    def setup(self, trainer: pl.Trainer) -> None:
        task, runner = trainer.lightning_module, StreamRunner(self.executor, self.chunk, self.replay)
        layers = [module for module in task.modules() if isinstance(module, WindowGRU | Stack)]
        if not layers:
            raise UserError("strategy=streams overlaps recurrent layers, and this model has none; use another strategy")
        super().setup(trainer)
        for layer in layers:
            if isinstance(layer, Stack):
                self._replace(layer, executor=self.executor, chunk=self.chunk or layer.chunk)
            else:
                self._replace(layer, runner=runner.run_layer)
        if (model := staged(task)) is not None:
            self._replace(model, runner=runner)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> Any:
        trainer = self.lightning_module.trainer  # type: ignore[union-attr]
        with ExitStack() as stack:
            if self.trace and trainer.global_step == min(_TRACED_STEP, trainer.estimated_stepping_batches - 1):
                stack.enter_context(traced(Path(trainer.default_root_dir, self.trace)))
            return super().optimizer_step(*args, **kwargs)

    def teardown(self) -> None:
        self.undo.close()
        super().teardown()

    def _replace(self, module: Any, **attributes: Any) -> None:
        self.undo.callback(vars(module).update, {name: getattr(module, name) for name in attributes})
        vars(module).update(attributes)
