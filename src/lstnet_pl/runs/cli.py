"""The command line."""

import argparse
import sys
from collections.abc import Sequence

from lstnet_pl.errors import UserError
from lstnet_pl.runs.settings import compose, conf_folder, experiments, tidied

_HELP = """\
Forecast gridded time series with a 3D LSTNet, and train binary networks that run as real bits.

  python -m lstnet_pl +experiment=plume
  python -m lstnet_pl +experiment=forecast data.path=ocean.nc data.variable=temp data.horizon=3
  python -m lstnet_pl command=predict ckpt_path=RUN/checkpoints/best.ckpt data.path=latest.nc out=forecast.nc
  python -m lstnet_pl -m +experiment=exchange_rate data.horizon=3,6,12,24 seed=0,1,2

Experiments:
{experiments}

Commands: train (the default), test, predict, export.

  --cfg job          print every setting of an experiment, and stop
  --config-dir DIR   add a folder of your own experiments and models
  --multirun, -m     sweep over comma-separated values
  --hydra-help       list Hydra's other flags
"""


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    known, rest = parser.parse_known_args(argv)
    if known.help or not argv:
        summaries = {
            name: (conf_folder() / "experiment" / f"{name}.yaml").read_text("utf-8").splitlines()[1]
            for name in experiments()
        }
        print(
            _HELP.format(experiments="\n".join(f"  {name:<15}{line.lstrip('#')}" for name, line in summaries.items()))
        )
        return 0
    try:
        _dispatch(argv, rest, known.config_dir)
    except UserError as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; resume a run with ckpt_path=RUN/checkpoints/last.ckpt", file=sys.stderr)
        return 130
    return 0


def _dispatch(argv: Sequence[str], rest: list[str], config_dir: str | None) -> None:
    flags = {argument for argument in rest if argument.startswith("-")}
    searching = any(argument.startswith("+search=") for argument in rest)
    if flags - ({"-m", "--multirun"} if searching else set()):
        from lstnet_pl.runs.sweeps import through_hydra

        return through_hydra(tidied(argv))
    overrides = [argument for argument in rest if argument not in flags]
    request = compose(overrides, config_dir)
    if "search" in request.settings and request.sweep_dir:
        from lstnet_pl.runs.search import search

        return search(request, overrides, config_dir, request.sweep_dir)
    from lstnet_pl.runs.commands import execute

    execute(request)
