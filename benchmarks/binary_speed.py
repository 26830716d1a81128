"""Packed layers and networks beside their float twins, from float input to float output, and a training step.

Arguments pick `layers`, `networks` or `training`. LARQ_PYTHON names an interpreter that has Larq Compute Engine.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import yaml
from torch import nn

from benchmarks import onnx_peer
from benchmarks.measure import header, row, seconds, side_by_side
from lstnet_pl import BinaryConv2d, XNORNet, constrain, pack, summary
from lstnet_pl.layers.packed import BitLayer, PoolBits, Signs
from lstnet_pl.runs.settings import conf_folder

# Channels in and out, kernel and image size: ResNet-18's four, then AlexNet's.
LAYERS = [
    (64, 64, 3, 56),
    (128, 128, 3, 28),
    (256, 256, 3, 14),
    (512, 512, 3, 7),
    (96, 256, 5, 27),
    (384, 384, 3, 13),
]
NETWORKS = {"small": ((1, 28, 28), 10), "alexnet": ((3, 224, 224), 1000), "resnet18": ((3, 224, 224), 1000)}
BATCHES = 1, 64


def network(name, **options):
    settings = yaml.safe_load((conf_folder() / "model" / f"{name}.yaml").read_text())
    del settings["name"]
    return XNORNet(shape=NETWORKS[name][0], classes=NETWORKS[name][1], **settings | options)


@torch.no_grad()
def timed(call, x):
    """The faster of the two memory layouts, for whichever side is timed."""
    layouts = [x, x.contiguous(memory_format=torch.channels_last)] if isinstance(call, nn.Module) else [x]
    return min(seconds(lambda x=x: call(x), *((25, 3) if len(x) == 1 else (3, 1))) for x in layouts)


def larq_times(cases):
    if not (python := os.environ.get("LARQ_PYTHON")):
        return [float("nan")] * len(cases)
    command = [python, Path(__file__).with_name("larq_peer.py"), str(torch.get_num_threads()), json.dumps(cases)]
    return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1])


def layers():
    header("Layer", "Batch", "Packed, ms", "torch float32", "ONNX float32", "ONNX int8", "Larq")
    larq, ratios = iter(larq_times([(*layer, batch) for layer in LAYERS for batch in BATCHES])), []
    for inputs, outputs, kernel, size in LAYERS:
        real, binary = (
            kind(inputs, outputs, kernel, padding=kernel // 2, bias=False) for kind in (nn.Conv2d, BinaryConv2d)
        )
        peers = [
            real.to(memory_format=torch.channels_last),
            *onnx_peer.sessions(real, torch.randn(1, inputs, size, size)),
        ]
        for batch in BATCHES:
            x = torch.randn(batch, inputs, size, size)
            ours = timed(pack(binary), x)
            ratios.append([*(timed(peer, x) / ours for peer in peers), next(larq) / ours])
            row(
                f"{inputs}→{outputs}, {kernel}×{kernel} on {size}×{size}",
                batch,
                f"{1e3 * ours:.3g}",
                *(f"{r:.1f}×" for r in ratios[-1]),
            )
    row("geometric mean", "", "", *(f"**{statistics.geometric_mean(column):.1f}×**" for column in zip(*ratios)))


def real_share(fast, x):
    """The share of the time that is spent outside the layers on bits, on one thread."""
    marks, hooks = [], []
    for layer in (layer for layer in fast.modules() if isinstance(layer, BitLayer | PoolBits | Signs)):
        hooks.append(layer.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter())))
        hooks.append(layer.register_forward_hook(lambda *_: marks.append(time.perf_counter())))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    whole = seconds(lambda: fast(x), 1, warm_up=0)
    torch.set_num_threads(threads)
    for hook in hooks:
        hook.remove()
    return 1 - sum(marks) / whole


def networks():
    header(
        "Network",
        "Batch",
        "Packed, ms",
        "torch float32",
        "ONNX float32",
        "ONNX int8",
        "In real layers",
        "Binary layers smaller",
        "File smaller",
    )
    for name, (shape, _) in NETWORKS.items():
        real, fast = network(name, mode="float").eval(), pack(network(name))
        peers, binary = (
            [real, *onnx_peer.sessions(real, torch.rand(1, *shape))],
            summary(fast).query("computes == 'bits'"),
        )
        stored = [sum(tensor.nbytes for tensor in net.state_dict().values()) for net in (real, fast)]
        on_bits = sum(
            b.nbytes for m in fast.modules() if isinstance(m, BitLayer | PoolBits | Signs) for b in m.buffers()
        )
        sizes = f"{4 * binary['weights'].sum() / on_bits:.1f}×", f"{stored[0] / stored[1]:.1f}×"
        for batch in BATCHES:
            x = torch.rand(batch, *shape)
            ours = timed(fast, x)
            share = f"{real_share(fast, x):.0%}"
            row(name, batch, f"{1e3 * ours:.3g}", *(f"{timed(peer, x) / ours:.1f}×" for peer in peers), share, *sizes)


def training_step(name, batch, **options):
    """A step to call, and the bytes that the forward pass keeps for the backward one."""
    net, x, kept = network(name, **options), torch.rand(batch, *NETWORKS[name][0]), {}
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    constrain(net, optimizer)

    def step():
        optimizer.zero_grad()
        F.cross_entropy(net(x), torch.zeros(batch, dtype=torch.long)).backward()
        optimizer.step()

    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.update({t.data_ptr(): t.nbytes}) or t, lambda t: t):
        net(x)
    return step, sum(kept.values())


def training():
    header("Network", "Batch", "float, ms", "xnor / float", "`save_memory`: time", "`save_memory`: activations")
    for name, batch in {"small": 128, "alexnet": 64, "resnet18": 32}.items():
        steps, kept = zip(*(training_step(name, batch, **o) for o in ({"mode": "float"}, {}, {"save_memory": True})))
        real, binary, saving = zip(side_by_side(steps, 9 if name == "small" else 3), kept)
        row(
            name,
            batch,
            round(1e3 * real[0]),
            f"{binary[0] / real[0]:.2f}",
            f"{saving[0] / binary[0]:.2f}",
            f"{saving[1] / binary[1]:.2f}",
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["layers", "networks", "training"]:
        {"layers": layers, "networks": networks, "training": training}[part]()
