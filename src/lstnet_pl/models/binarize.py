"""Making a user's own network binary."""

import copy
from collections.abc import Collection, Iterator
from itertools import pairwise

from torch import nn

from lstnet_pl.errors import require_choice
from lstnet_pl.layers.binary import BinaryConv2d, BinaryLinear

_TWINS: dict[type, type[nn.Module]] = {nn.Conv2d: BinaryConv2d, nn.Linear: BinaryLinear}
_KEEP_SIGN = nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Flatten, nn.Dropout, nn.Dropout2d, nn.Identity


def binarize[Network: nn.Module](
    module: Network, keep: Collection[str] | None = None, mode: str = "xnor", input_scaling: bool = False
) -> Network:
    """A copy of `module` whose `nn.Conv2d` and `nn.Linear` layers are binary, with their weights as the real ones.

    `keep` names the layers or submodules that stay real; by default the first and the last layer. The sign of a ReLU
    is always +1, so in `xnor` mode a ReLU that feeds a binary layer within `nn.Sequential`s is dropped. One that your
    own `forward` applies is yours to remove.
    """
    require_choice("mode", mode, ["xnor", "bwn"])
    module = copy.deepcopy(module)
    layers = {name: layer for name, layer in module.named_modules() if type(layer) in _TWINS}
    keep = [*layers][:1] + [*layers][-1:] if keep is None else [keep] if isinstance(keep, str) else keep
    for name in keep:
        require_choice("keep", name, dict(module.named_modules()))
    for name, layer in layers.items():
        if not any(name == kept or name.startswith(f"{kept}.") for kept in keep):
            layer.__class__ = _TWINS[type(layer)]
            vars(layer).update(mode=mode, input_scaling=input_scaling)
    for sequence in [child for child in module.modules() if isinstance(child, nn.Sequential) and mode == "xnor"]:
        places = [
            (parent, name, layer) for parent, name, layer in _leaves(sequence) if not isinstance(layer, _KEEP_SIGN)
        ]
        for (parent, name, layer), (_, _, following) in pairwise(places):
            if isinstance(layer, nn.ReLU | nn.ReLU6) and isinstance(following, BinaryConv2d | BinaryLinear):
                setattr(parent, name, nn.Identity())
    return module


def _leaves(sequence: nn.Sequential) -> Iterator[tuple[nn.Module, str, nn.Module | None]]:
    for name, layer in sequence._modules.items():
        yield from _leaves(layer) if isinstance(layer, nn.Sequential) else [(sequence, name, layer)]
