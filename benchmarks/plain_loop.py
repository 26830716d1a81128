"""`+experiment=paper` as a bare loop over the plain model: the same split, scaling, loss, optimiser and steps."""

import time

import torch

from benchmarks.plain_lstnet import PlainLSTNet
from lstnet_pl.layers.highway import Highway

WINDOW, HORIZON, BATCH = 168, 3, 128


class PlainLoop:
    def __init__(self, values, hidden, highway=24, seed=0, compiled=False, device="cpu"):
        torch.manual_seed(seed)
        self.series = torch.as_tensor(values, dtype=torch.float32, device=device).flatten(1)
        steps, cells = self.series.shape
        val, test = int(0.6 * steps), int(0.8 * steps)
        self.train, self.val, self.test = torch.arange(steps, device=device).tensor_split(
            [WINDOW + HORIZON - 1, val, test]
        )[1:]
        peak = self.series[:val].abs().amax(0)
        self.scale = peak.where(peak > 0, 1)
        self.weight = self.scale / self.scale.square().mean().sqrt()
        self.scaled = self.series / self.scale
        self.windows = self.scaled.unfold(0, WINDOW, 1).mT
        self.model = PlainLSTNet((cells,), WINDOW, "temporal", hidden, 6, hidden, 24, 5, highway).to(device)
        if highway:  # The same start as ours, so that only the batches differ.
            self.model.highway.load_state_dict(Highway(highway).state_dict())
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-3, fused=True)
        self.call = torch.compile(self.model, dynamic=False) if compiled else self.model

    def forecast(self, targets):
        return self.call(self.windows[targets - HORIZON - WINDOW + 1])

    @torch.no_grad()
    def backtest(self, targets):
        self.model.eval()
        return torch.cat([self.forecast(batch) for batch in targets.split(BATCH)]) * self.scale

    def epoch(self):
        """Train and validate once. Returns the seconds and the validation RSE."""
        start = time.perf_counter()
        self.model.train()
        for targets in self.train[torch.randperm(len(self.train))].split(BATCH):
            self.optimizer.zero_grad()
            ((self.forecast(targets) - self.scaled[targets]) * self.weight).abs().mean().backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 10)
            self.optimizer.step()
        truth = self.series[self.val].double()
        rse = ((self.backtest(self.val) - truth).square().sum() / (truth - truth.mean()).square().sum()).sqrt()
        return time.perf_counter() - start, rse.item()
