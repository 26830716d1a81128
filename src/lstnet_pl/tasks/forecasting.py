"""The forecasting LightningModule."""

import math

import torch
from torch import Tensor

from lstnet_pl.data.batches import Examples
from lstnet_pl.data.forecast_data import Batch
from lstnet_pl.errors import require_choice
from lstnet_pl.models.forecaster import COVERAGES, Forecaster
from lstnet_pl.models.seasonal import QUANTILES
from lstnet_pl.tasks.calibration import Calibration
from lstnet_pl.tasks.evaluation import Evaluation
from lstnet_pl.tasks.optimisation import Optimisation
from lstnet_pl.tasks.scores import ForecastScores
from lstnet_pl.tasks.task import Task

# The share of the interval loss in the whole.
_BOUNDS_WEIGHT = 0.1
# Of scaled errors, and the weights that take them to the file's units. `huber` is L2 up to about a cell's own scale.
_LOSSES = {
    "l1": lambda error, weight: error.abs() * weight,
    "l2": lambda error, weight: (error * weight).square(),
    "huber": lambda error, weight: ((1 + error.square()).sqrt() - 1) * (2 * weight.square()),
}


class ForecastTask(Task):
    """Fits a `Forecaster` in the file's units, over observed targets.

    Each validation scores the network alone, and fits the blend and the intervals, so any checkpoint is ready to use.
    """

    monitor = "val/rse"
    model: Forecaster

    def __init__(
        self, model: Forecaster, optimisation: Optimisation, loss: str, val: Examples, val_windows: int
    ) -> None:
        super().__init__(model, optimisation)
        require_choice("loss", loss, _LOSSES)
        self.loss, self.val, self.val_windows = loss, val, val_windows
        cycle = max(getattr(model.network, "periods", []), default=math.inf)
        self.loop = round(val.targets.start // cycle * cycle) if cycle < math.inf else 0  # Whole cycles that train.

    def training_step(self, batch: Batch) -> Tensor:
        scaled, scaling = self.model.scaled(*batch.inputs, loop=self.loop), self.model.scaling
        truth = scaling(batch.truth)[:, :, None]
        weight = scaling.weight * (truth == truth)
        errors = truth.nan_to_num_(0) - (scaled[:, :, QUANTILES:] if self.model.calibrated else scaled)  # Per member.
        total = _LOSSES[self.loss](errors, weight).sum() / errors.shape[2]
        if self.model.calibrated:
            total = total + _BOUNDS_WEIGHT * _pinball(
                truth - scaled[:, :, :1].detach(), scaled[:, :, 1:QUANTILES], weight
            )
        return self.step_loss(total, batch.observed)

    def on_validation_epoch_start(self) -> None:
        scaling, leads = self.model.scaling, len(self.model.leads)
        variables = torch.from_numpy(self.val.series.layout.variable_of_cells())[scaling.cells.cpu()]
        self.meters["scores"] = ForecastScores(leads, variables, scaling.mean).to(self.device)
        self.meters["calibration"] = Calibration(self.val_windows * leads * len(scaling.cells)).to(self.device)

    def validation_step(self, batch: Batch) -> None:
        scaled, history = self.model.scaled(*batch.inputs), batch.inputs.history
        self.meters["scores"].update(self.model.scaling.restore(scaled[:, :, 0]), batch.truth)
        if self.model.calibrated:
            self.meters["calibration"].update(
                self.model, history.ends, scaled, self.model.baselines(history), batch.truth
            )

    def on_validation_epoch_end(self) -> None:
        scores = self.meters["scores"].results()
        if self.model.calibrated:
            blend, stretch = self.meters["calibration"].compute()
            self.model.blend.copy_(blend)
            self.model.stretch.copy_(stretch)
        # RSE is undefined where all targets are equal, and the error itself then ranks the epochs.
        rse = scores["rse"].where(scores["rse"].isfinite(), scores["rmse"])[-1]
        self.report_epoch({"val/rse": float(rse[scores["count"][-1] > 0].mean())})

    def on_test_epoch_start(self) -> None:
        self.meters["evaluation"] = Evaluation(self.model, self.tested, self.device)

    def test_step(self, batch: Batch) -> None:
        self.meters["evaluation"].update(batch)

    def on_test_epoch_end(self) -> None:
        self.scores, self.details = self.meters.pop("evaluation").compute()


def _pinball(error: Tensor, widths: Tensor, weight: Tensor) -> Tensor:
    """The quantile loss of the four bounds, (B, L, 4, N), each of which should leave its tail of the errors outside."""
    tails = error.new_tensor([(1 - coverage) / 2 for coverage in COVERAGES for _ in "lu"])[:, None]
    beyond = error * error.new_tensor([-1, 1] * len(COVERAGES))[:, None] - widths
    return ((beyond.relu() - tails * beyond) * weight).sum()
