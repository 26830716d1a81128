"""Forecast scores that are exact over a whole split."""

import torch
from torch import Tensor
from torchmetrics import Metric


class ForecastScores(Metric):
    """RSE, RAE, CORR, MAE and RMSE per lead and variable, over observed targets, from float64 sums.

    Args:
        leads: How many leads are forecast.
        variables: The variable of each cell, (N,).
        centres: A typical value of each cell, (N,). Sums are taken about it, so that a large offset loses nothing.
        means: The mean target of each variable, which RAE needs in advance. Without it there is only RSE and RMSE.
    """

    full_state_update = False
    sums: Tensor

    def __init__(self, leads: int, variables: Tensor, centres: Tensor, means: Tensor | None = None) -> None:
        super().__init__()
        self.variables, self.centres, self.means = variables.cpu(), centres.cpu(), means
        shape = 4 if means is None else 9, leads, len(centres)
        self.add_state("sums", torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, forecast: Tensor, truth: Tensor) -> None:
        """Both are (B, L, N) in the file's units. A NaN target is left out, and a NaN forecast spoils the score."""
        observed, centres = truth == truth, self.centres.to(truth.device)
        y, error = (truth - centres).nan_to_num_(0).double(), (forecast - truth).where(observed, 0).double()
        terms = [observed, y, y * y, error * error]
        if self.means is not None:
            p, means = y + error, self.means[self.variables].to(truth.device)
            terms += [error.abs(), (truth - means).nan_to_num_(0).abs_(), p, p * p, p * y]
        self.sums += torch.stack([term.sum(0, dtype=torch.float64) for term in terms]).to(self.sums)

    def compute(self) -> Tensor:
        return self.sums.cpu()

    def results(self) -> dict[str, Tensor]:
        """Each score is (L, variables), except `cell_rmse`, which is (L, N)."""
        count, y, yy, squared, *more = self.compute()
        total = self._by_variable(count)
        own_mean = y / count.clamp(min=1)
        own_spread, own_mean = yy - y * own_mean, own_mean + self.centres
        mean = self._by_variable(count * own_mean) / total
        spread = self._by_variable(own_spread + count * (own_mean - mean[:, self.variables]) ** 2)
        scores = {"count": total, "cell_rmse": (squared / count).sqrt()}
        scores |= {
            "rse": (self._by_variable(squared) / spread).sqrt(),
            "rmse": (self._by_variable(squared) / total).sqrt(),
        }
        if more:
            absolute, deviation, p, pp, py = more
            # As in the LSTNet paper, CORR is a mean over the cells whose targets vary.
            varies = own_spread > 1e-12 * yy
            spreads = (own_spread * (pp - p * p / count)).clamp(min=0).sqrt()
            correlation = ((py - p * y / count) / spreads).where(varies & (spreads != 0), 0)
            scores["corr"] = self._by_variable(correlation) / self._by_variable(varies.double())
            scores |= {
                "mae": self._by_variable(absolute) / total,
                "rae": self._by_variable(absolute) / self._by_variable(deviation),
            }
        return scores

    def _by_variable(self, cells: Tensor) -> Tensor:
        return cells.new_zeros(len(cells), int(self.variables.max()) + 1).index_add_(1, self.variables, cells)
