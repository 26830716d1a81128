"""The strategies on the CPU, and a model of them on GPUs. Arguments pick `alone`, `two`, `model` or `accuracy`."""

import sys

import torch

from benchmarks.binary_speed import NETWORKS, network
from benchmarks.measure import header, row, trained
from lstnet_pl.parallel.pipeline import pipeline_needs
from lstnet_pl.parallel.placement import balanced, measure
from lstnet_pl.parallel.plan import reversed_needs, schedule, timeline

SHORT = "trainer.limit_val_batches=1", "trainer.limit_test_batches=1"
XNOR = "+experiment=fashion_mnist", "trainer.max_epochs=3", "trainer.limit_train_batches=40", *SHORT
LSTNET = "+experiment=paper", "data.name=nyc_taxi", "trainer.max_epochs=5", "trainer.limit_test_batches=1"
TWO = "strategy.devices=[cpu:0,cpu:1]"
WAYS = {
    "auto": [],
    "ddp": ["trainer.devices=2"],
    "replicate": ["strategy=replicate", TWO],
    "pipeline": ["strategy=pipeline", TWO, "strategy.balance=true"],
}
# What the model assumes of a GPU: its speed relative to one core here, and the bytes per second of a link.
GPU_SPEED, LINK = 50, 25e9


def epoch(threads, *settings):
    torch.set_num_threads(threads)
    with trained(*settings, "trainer.accelerator=cpu", "trainer.enable_progress_bar=false") as run:
        return run.history["seconds"][1:].min()


def fastest(cases, rounds):
    """The fastest epoch of each (threads, *settings). They take turns, in case the machine's speed drifts."""
    times = [[epoch(*case) for case in cases] for _ in range(rounds)]
    return [min(column) for column in zip(*times)]


def alone():
    header("Strategy on one device", "LSTNet epoch, relative to `auto`")
    names = ["auto", "pipeline", "replicate", "ddp", "streams"]
    auto, *others = fastest([(2, *LSTNET, f"strategy={name}") for name in names], rounds=5)
    for name, time in zip(names[1:], others):
        row(name, f"{time / auto:.3f}")


def two():
    header("Two threads, against one", *WAYS)
    for name, model in {"XNOR net": XNOR, "LSTNet": LSTNET}.items():
        one, *others = fastest([(1, *model), *((2, *model, *settings) for settings in WAYS.values())], rounds=2)
        row(name, *(f"{one / time:.2f}×" for time in others))


def accuracy(seeds=(0, 1, 2)):
    """Batch norm sees smaller batches on two devices. Any change sends a binary network down another path."""
    header("Test accuracy after one epoch", *(f"Seed {seed}" for seed in seeds), "Mean")
    one_epoch = "+experiment=fashion_mnist", "trainer.max_epochs=1", "trainer.accelerator=cpu"
    for name, settings in WAYS.items():
        shares = []
        for seed in seeds:
            with trained(*one_epoch, f"seed={seed}", *settings) as run:
                shares.append(run.metrics["test/accuracy"])
        row(name, *(f"{share:.2%}" for share in [*shares, sum(shares) / len(shares)]))


def model(batch=256, sample=8):
    """Compute is measured on one core and scaled; transfers are real sizes over the assumed link, never overlapped."""
    torch.set_num_threads(1)
    header("Modelled speed-up of ResNet-18", "ddp", "replicate", "pipeline")
    net = network("resnet18")
    costs = measure(net.stages, {"input": torch.rand(sample, *NETWORKS["resnet18"][0])}, torch.device("cpu"))
    compute = {name: time * batch / sample / GPU_SPEED for name, (time, _) in costs.items()}
    whole, weights = sum(compute.values()), sum(p.nbytes for p in net.parameters()) / LINK
    for gpus in (4, 8):
        lanes, parts = dict(zip(compute, balanced(list(compute.values()), gpus))), 2 * gpus
        crossing = [name for name, after in zip(lanes, [*lanes][1:]) if lanes[name] != lanes[after]]
        each_way = {
            name: (compute[name] / 2 + (name in crossing) * costs[name][1] * batch / sample / LINK) / parts
            for name in lanes
        }
        needs = pipeline_needs(net.stages, parts)
        plans = (schedule(order, lambda task, lanes=lanes: lanes[task.op]) for order in (needs, reversed_needs(needs)))
        piped = sum(
            max(end for _, end in timeline(p, lambda task, cost=each_way: cost[task.op]).values()) for p in plans
        )
        # A ring all-reduce; or weights out and gradients back through the first device's link.
        times = whole / gpus + 2 * weights * (gpus - 1) / gpus, whole / gpus + 2 * weights * (gpus - 1), piped
        row(f"{gpus} GPUs", *(f"{whole / time:.1f}×" for time in times))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["alone", "two", "model"]:
        {"alone": alone, "two": two, "model": model, "accuracy": accuracy}[part]()
