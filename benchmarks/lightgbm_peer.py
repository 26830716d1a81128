"""LightGBM as a peer: one model per lead over all cells, on the inputs of the default forecaster's local head."""

import time

import lightgbm
import numpy as np
import torch

from lstnet_pl.data.batches import in_order
from lstnet_pl.data.splits import split_frames
from lstnet_pl.models.history import History
from lstnet_pl.runs.observations import Observations


@torch.no_grad()
def rows(model, examples, origins):
    """A row per origin and cell: the head's features, the cell and the phases; and the change at each lead, scaled."""
    features, changes = [], []
    for batch in in_order(origins, 64):
        history, clock, _ = examples.inputs(batch)
        x, profiles, _, known = model.network.gather(History(history, model.history_needed, model.scaling), clock, [])
        own = model.network.features(x, profiles, known)
        more = [torch.arange(own.shape[2]), model.scaling.scale, *(clock[:, None] % p for p in model.network.periods)]
        features.append(torch.cat([own, *(a.expand_as(own[:1]) for a in more)]).flatten(1).T)
        changes.append((model.scaling(examples.truth(batch)) - x.last(1).dense()).transpose(0, 1).flatten(1))
    return torch.cat(features).numpy(), torch.cat(changes, 1).numpy()


def score(run, lead):
    """The test RSE at one lead, and the seconds of training. Validation stops the boosting."""
    model, observations = run.model, Observations.read(run.config["data"])
    splits, parts = split_frames(len(observations.series), run.config["data"]["split"]), []
    for targets in splits:
        origins = range(max(targets.start - lead, model.window), targets.stop - lead)
        features, changes = rows(model, observations.examples(model, targets), origins)
        weights = np.tile(model.scaling.weight.square(), len(origins))
        parts.append((features, changes[lead - 1], weights))
    start = time.perf_counter()
    train, val = (lightgbm.Dataset(x, y, weight=w) for x, y, w in parts[:2])
    settings = {"learning_rate": 0.08, "num_leaves": 63, "feature_fraction": 0.5, "max_bin": 63, "verbose": -1}
    trees = lightgbm.train(settings, train, 600, [val], callbacks=[lightgbm.early_stopping(30, verbose=False)])
    seconds = time.perf_counter() - start
    features, changes, _ = parts[2]
    errors = (trees.predict(features) - changes).reshape(len(splits.test), -1) * model.scaling.scale.numpy()
    truth = observations.series.values[splits.test.start :].astype(float)
    return float(np.sqrt(np.square(errors).sum() / np.square(truth - truth.mean()).sum())), seconds
