"""A whole staged model as one CUDA graph. Launched op by op, LSTNet leaves the GPU idle most of the time."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from lstnet_pl.ops.buffers import tracing
from lstnet_pl.parallel.replay import Replay
from lstnet_pl.stages import Runner, Stage, run_stages
from lstnet_pl.windows import Windows

# The modules that are known never to read a tensor on the host, which a graph cannot do.
_KNOWN = "lstnet_pl.layers.", "torch.nn.modules."


class ReplayedStages:
    """A runner that hands the stages to `runner`, and on CUDA replays what that launches."""

    def __init__(self, runner: Runner = run_stages) -> None:
        self.runner, self.replay = runner, Replay()

    def __call__(self, stages: Sequence[Stage], **inputs: Any) -> Any:
        if tracing() or not any(isinstance(x, Windows) and x.starts.is_cuda for x in inputs.values()):
            return self.runner(stages, **inputs)
        # Dropout draws by shape, so a call that is not replayed is padded too.
        inputs = {name: x.padded() if isinstance(x, Windows) else x for name, x in inputs.items()}
        whole = nn.ModuleList(stage.module for stage in stages)
        if not all(type(module).__module__.startswith(_KNOWN) for module in whole.modules()):
            return self.runner(stages, **inputs)
        return self.replay(lambda inputs: self.runner(stages, **inputs), whole, inputs)
