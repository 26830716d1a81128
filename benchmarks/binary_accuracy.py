"""What bits cost in accuracy: on Fashion-MNIST (a mode and its epochs, as in `xnor:2`), and in LSTNet (`lstnet`)."""

import sys

import torch

from benchmarks.measure import header, row, seconds, trained
from lstnet_pl import pack
from lstnet_pl.data.augment import as_floats
from lstnet_pl.data.image_sets import read_images
from lstnet_pl.data.named import nyc_taxi

FASHION = [f"{mode}:{epochs}" for epochs in (2, 16) for mode in ("float", "bwn", "xnor")]


@torch.no_grad()
def agreement(model):
    images, fast = read_images("fashion_mnist", None, 28), pack(model)
    batches = as_floats(images.images[images.held_out]).split(100)
    return torch.cat([model(x).argmax(1) == fast(x).argmax(1) for x in batches]).double().mean()


def fashion(names):
    header("Mode", "Epochs", "Minutes", "Validation", "Test", "Packed gives the same class")
    for mode, epochs in (name.split(":") for name in names):
        with trained("+experiment=fashion_mnist", f"model.mode={mode}", f"trainer.max_epochs={epochs}") as run:
            shares = run.metrics["val/accuracy"], run.metrics["test/accuracy"], agreement(run.model)
            minutes = f"{run.history['seconds'].sum() / 60:.1f}"
            row(mode, len(run.history), minutes, *(f"{share:.2%}" for share in shares))


def lstnet():
    header("Highway", "Weights", "Test RSE", "Packed, kB", "128 forecasts, ms")
    x = torch.tensor(nyc_taxi().values[:295]).float().unfold(0, 168, 1).movedim(-1, 1)
    for highway in (24, 0):
        for binary in (False, True):
            settings = f"model.highway={highway}", f"model.binary={binary}", "trainer.max_epochs=40"
            with trained("+experiment=paper", "data.name=nyc_taxi", *settings) as run:
                fast = pack(run.model)
                size = sum(tensor.nbytes for tensor in fast.state_dict().values())
                time = seconds(lambda fast=fast: fast(x))
                row(highway, "binary" if binary else "float", run.metrics["test/rse"], size // 1000, round(1e3 * time))


if __name__ == "__main__":
    parts = sys.argv[1:] or [*FASHION, "lstnet"]
    if names := [part for part in parts if part != "lstnet"]:
        fashion(names)
    if "lstnet" in parts:
        lstnet()
