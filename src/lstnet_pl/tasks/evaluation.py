"""Scoring a forecaster and the baselines on the same targets."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lstnet_pl.data.batches import Examples
from lstnet_pl.data.forecast_data import Batch
from lstnet_pl.models.forecaster import BASELINES, COVERAGES, Forecaster
from lstnet_pl.tasks.scores import ForecastScores
from lstnet_pl.tasks.total import Total

_SCORES = "rse", "rae", "corr", "mae", "rmse"
_TRACED_STEPS = 336


class Evaluation:
    """Gathers the scores of one split, and what its plots show."""

    def __init__(self, model: Forecaster, examples: Examples, device: torch.device) -> None:
        self.model, self.examples = model, examples
        scaling, leads, cells = model.scaling, len(model.leads), model.scaling.cells.cpu()
        variables = torch.from_numpy(examples.series.layout.variable_of_cells())[cells]
        means = _target_means(examples, cells.numpy(), variables.numpy())
        self.scores = {
            name: ForecastScores(leads, variables, scaling.mean, means if name == "model" else None).to(device)
            for name in ("model", *BASELINES, *(["network"] if model.calibrated else []))
        }
        self.covered = Total(leads, len(COVERAGES)).to(device)
        # The plot follows the liveliest cell through the last targets.
        self.cell = int((scaling.spread * scaling.weight / scaling.scale).argmax())
        self.traced = examples.targets[-_TRACED_STEPS:]
        self.trace = Total(len(self.traced), 5 if model.calibrated else 1).to(device)

    def update(self, batch: Batch) -> None:
        model, history = self.model, batch.inputs.history
        scaled, baselines = model.scaled(*batch.inputs), model.baselines(history)
        forecast = model.finish(scaled, baselines)
        others = dict(zip(BASELINES, baselines.unbind(2))) | {"network": scaled[:, :, 0]}
        for name, scores in self.scores.items():
            scores.update(forecast[:, :, 0] if name == "model" else model.scaling.restore(others[name]), batch.truth)
        inside = (forecast[:, :, 1::2] <= batch.truth[:, :, None]) & (batch.truth[:, :, None] <= forecast[:, :, 2::2])
        self.covered.update(inside.sum((0, 3)) if model.calibrated else torch.zeros(()))
        steps = history.ends + model.horizon - self.traced.start
        shown = (steps >= 0) & (steps < len(self.traced)) & batch.truth[:, -1].isfinite().any(1).cpu()
        self.trace.update(forecast[:, -1, :, self.cell][shown], steps[shown])

    def compute(self) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Flat scores, where one that names no lead is for the last; and arrays for the plots.

        Each variable has its own units, so with several a score is the mean of theirs.
        """
        model, series = self.model, self.examples.series
        results = {name: scores.results() for name, scores in self.scores.items()}
        own, counts = results["model"], results["model"]["count"].sum(1)
        flat = {score: own[score][-1].nanmean() for score in _SCORES}
        flat |= {f"rse_{name}": result["rse"][-1].nanmean() for name, result in results.items() if name != "model"}
        flat |= {"targets": counts[-1], "left_out": len(self.examples.targets) * series.layout.cells - counts[-1]}
        if len(series.layout.variables) > 1:
            for score in _SCORES:
                flat |= {f"{score}/{name}": value for name, value in zip(series.layout.variables, own[score][-1])}
        coverage = self.covered.compute() / counts[:, None]
        if model.calibrated:
            flat |= {f"coverage_{100 * level:.0f}": share for level, share in zip(COVERAGES, coverage[-1])}
            for lead, rse, shares in zip(model.leads, own["rse"].nanmean(1), coverage):
                flat[f"rse_lead_{lead}"] = rse
                flat |= {f"coverage_{100 * level:.0f}_lead_{lead}": share for level, share in zip(COVERAGES, shares)}

        cells = model.scaling.cells.cpu().numpy()
        errors, trace = np.full(series.layout.cells, np.nan), self.trace.compute().numpy().reshape(len(self.traced), -1)
        errors[cells] = own["cell_rmse"][-1]
        truth = series.values[self.traced.start : self.traced.stop, cells[self.cell]]
        details: dict[str, Any] = {f"rse_{name}": result["rse"].nanmean(1).numpy() for name, result in results.items()}
        details |= {"leads": model.leads, "cell_rmse": errors, "cell": cells[self.cell], "frames": self.traced}
        details |= {"truth": truth, "forecast": np.where(np.isnan(truth)[:, None], np.nan, trace)}
        return {name: float(value) for name, value in flat.items()}, {name: np.array(a) for name, a in details.items()}


def _target_means(examples: Examples, cells: np.ndarray, variables: np.ndarray) -> Tensor:
    sums, counts = np.zeros((2, examples.series.layout.cells))
    for block in examples.series.blocks(examples.targets):
        sums, counts = sums + np.nansum(block, 0, dtype=np.float64), counts + (block == block).sum(0)
    return torch.from_numpy(np.bincount(variables, sums[cells]) / np.bincount(variables, counts[cells]).clip(1))
