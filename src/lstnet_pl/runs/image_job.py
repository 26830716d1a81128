"""The parts that train and test a classifier."""

from typing import Any

import numpy as np
import torch

from lstnet_pl.data.image_data import ImageData
from lstnet_pl.data.image_sets import read_images, split_images
from lstnet_pl.data.pictures import Pictures
from lstnet_pl.errors import UserError, require_choice, require_count
from lstnet_pl.runs import networks
from lstnet_pl.runs.console import say, show_table
from lstnet_pl.runs.settings import Settings
from lstnet_pl.tasks.classification import ClassificationTask
from lstnet_pl.tasks.optimisation import Optimisation

# Values of the training images from which each channel's mean and deviation are taken.
_SAMPLED_PIXELS = 1 << 22


class ImageJob:
    """A model, its task and its data. With `stored`, the problem is a checkpoint's and the data must suit it."""

    transferable = ""

    def __init__(self, settings: Settings, source: Any, own: networks.Constructor | None, stored: Any = None) -> None:
        data = settings["data"]
        for name, least in {"batch_size": 1, "size": 1, "shift": 0}.items():
            require_count(f"data.{name}", data[name], least)
        require_choice("loss", settings["loss"], ["nll"])
        images = read_images(data["name"], data["path"], data["size"])
        splits = split_images(images, (data["val_share"], data["test_share"]))
        first = images.images[splits[0][:1]][0]
        self.problem = stored or {
            "classes": images.classes,
            "shape": [first.shape[2], *first.shape[:2]],
            "fingerprint": images.fingerprint(),
        }
        if not stored:
            sample = images.images[splits[0][:: 1 + len(splits[0]) * first.size // _SAMPLED_PIXELS]] / 255
            self.problem |= {
                "mean": sample.mean((0, 1, 2)).tolist(),
                "deviation": sample.std((0, 1, 2)).clip(1e-3).tolist(),
            }
        self.changed = images.fingerprint() != self.problem["fingerprint"]
        if images.classes != self.problem["classes"]:
            raise UserError(
                f"the data has the classes {images.classes}, and the model {self.problem['classes']}; give those"
            )
        if isinstance(images.images, Pictures):
            marks = images.images.marks
            seen = self.problem.setdefault("seen", torch.from_numpy(marks[np.concatenate(splits[:2])]))
            if self.changed:  # The usual cut would now fall among pictures that trained.
                offered = np.flatnonzero(images.held_out) if images.held_out.any() else np.arange(len(marks))
                splits[2] = offered[~np.isin(marks[offered], seen.numpy())]
            if not len(splits[2]):
                raise UserError(f"every picture in {data['path']} trained or validated the model; give others")
        self.model = networks.classifier(networks.constructor(settings["model"], own), settings["model"], self.problem)
        self.data = ImageData(images, splits, data["batch_size"], data["shift"], data["flip"], settings["seed"])
        optimisation = Optimisation(**settings["optimizer"])
        self.task = ClassificationTask(self.model, optimisation, len(images.classes), settings["label_smoothing"])

    def stored(self) -> dict[str, Any]:
        return self.problem

    def describe(self) -> None:
        counts = ", ".join(f"{len(getattr(self.data, split)):,} {split}" for split in ("train", "val", "test"))
        say(f"data: {len(self.problem['classes'])} classes, images of {tuple(self.problem['shape'])}: {counts}")

    def show(self, metrics: dict[str, float]) -> None:
        names, splits = ["accuracy", "top5", "loss"], [split for split in ("val", "test") if f"{split}/loss" in metrics]
        show_table(["", *names], [[split, *(metrics[f"{split}/{name}"] for name in names)] for split in splits])
