"""A trained classifier at work."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lstnet_pl.data.augment import as_floats
from lstnet_pl.data.pictures import Pictures, find_pictures
from lstnet_pl.data.writers import as_text
from lstnet_pl.errors import UserError
from lstnet_pl.files import replacing
from lstnet_pl.models.packing import pack
from lstnet_pl.runs.run import PathLike, Run

_BATCH = 64


class ImageRun(Run):
    @property
    def classes(self) -> list[str]:
        return self.stored["classes"]

    def example(self) -> tuple[Any, ...]:
        return (torch.zeros(2, *self.stored["shape"]),)

    def signature(self) -> dict[str, list[str]]:
        return {"input_names": ["images"], "output_names": ["scores"]}

    def predict(self, source: Any, out: PathLike | None = None) -> pd.DataFrame:
        """The model's label for each picture under a folder, and its probability. `out` writes them as CSV."""
        if out is not None and Path(out).suffix.lower() != ".csv":
            raise UserError(f"out={out} will hold a table; end it in .csv")
        folder = Path(str(source)).expanduser()
        files = [folder] if folder.is_file() else find_pictures(folder)
        if not files:
            raise UserError(f"there is no picture in {source}; give a folder of them as data.path")
        pictures, model = Pictures(files, self.stored["shape"], keep=False), pack(self.model)
        batches = np.split(np.arange(len(files)), range(_BATCH, len(files), _BATCH))
        with torch.no_grad():
            best = torch.cat([model(as_floats(pictures[batch])).softmax(1) for batch in batches]).max(1)
        names = [file.name if file == folder else file.relative_to(folder).as_posix() for file in files]
        table = pd.DataFrame(
            {"file": names, "label": np.array(self.classes)[best.indices.numpy()], "probability": best.values}
        )
        if out is not None:
            with replacing(out) as draft:
                table.map(as_text).to_csv(draft, index=False, float_format="%.6g", errors="surrogateescape")
        return table

    def plots(self) -> dict[str, Any]:
        from lstnet_pl.runs.plots import plot_confusion

        return {"confusion": plot_confusion}
