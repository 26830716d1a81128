"""From overrides to plain settings, through Hydra."""

import copy
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lstnet_pl.errors import UserError, first_line

type Settings = dict[str, Any]

_PATH_KEYS = {"data.path", "data.covariates.path", "out", "ckpt_path", "init_from", "hydra.run.dir", "hydra.sweep.dir"}
# They say what to do this time, so they never come from a checkpoint.
_OF_THE_CALL = "command", "out", "ckpt_path", "init_from"
# They take keys that a checkpoint's settings lack.
_OPEN = "trainer", "callbacks", "logger", "strategy"


def conf_folder() -> Path:
    """A wheel holds conf/ inside the package. In a checkout it lies at the top, where an edit takes effect at once."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def experiments() -> list[str]:
    return sorted(path.stem for path in (conf_folder() / "experiment").glob("*.yaml"))


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def tidied(overrides: Sequence[str]) -> list[str]:
    """Quote paths that Hydra's grammar would trip on, and let overrides reach any stage or stored setting."""
    on_checkpoint = any(re.match(r"\+*ckpt_path=(?!null$)", override) for override in overrides)
    tidy = []
    for override in overrides:
        key, equals, value = override.partition("=")
        if key in _PATH_KEYS and not _parses(override):
            value = quoted(value)
        if key.startswith("strategy.placement.") or (on_checkpoint and re.match(r"(?!hydra\.)\w+\.", key)):
            key = f"++{key}"
        tidy.append(key + equals + value)
    return tidy


def _parses(override: str) -> bool:
    """Whether Hydra reads the value of a path as it was meant."""
    try:
        parsed = OverridesParser.create().parse_overrides([override])[0]
    except OverrideParseException:
        return False
    literal = override.partition("=")[2]
    return not ((parsed.is_sweep_override() or not isinstance(parsed.value(), str)) and Path(literal).exists())


@dataclass(frozen=True)
class Request:
    """Composed settings, and which of them were asked for by name."""

    settings: Settings
    asked: list[str]
    run_dir: Path | None = None
    sweep_dir: Path | None = None

    @classmethod
    def of(cls, config: DictConfig, overrides: Sequence[str], run_dir: Path | None) -> "Request":
        with plain_errors():
            settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        keys = [override.partition("=")[0].lstrip("+~") for override in overrides]
        return cls(settings, [key for key in keys if key.split(".")[0] in settings], run_dir)

    def over(self, stored: Settings) -> Settings:
        """A checkpoint's settings, with what was asked for on top."""
        settings = inert(stored)
        for key in sorted([*_OF_THE_CALL, *self.asked], key=len):
            *parents, leaf = key.split(".")
            source: Any = self.settings
            target: Any = settings
            for parent in parents:
                source = source[parent]
                target = target.setdefault(parent, {}) if parents[0] in _OPEN else target.get(parent)
                if not isinstance(target, dict):
                    raise UserError(f"{key} is not a setting of this run; its config.yaml lists them")
            if leaf not in target and key.split(".")[0] not in _OPEN:
                raise UserError(f"{key} is not a setting of this run; choose from {', '.join(target)}")
            target[leaf] = source.get(leaf)
        if "_target_" in self.settings["model"]:  # The user's own class, supplied again.
            settings["model"]["_target_"] = self.settings["model"]["_target_"]
        return settings


def inert(stored: Settings) -> Settings:
    """Stored settings without anything that names code. They never pass through OmegaConf either."""
    stored = copy.deepcopy(stored)
    stored["model"].pop("_target_", None)
    return stored | {
        "callbacks": {},
        "logger": {},
        "trainer": {k: v for k, v in stored["trainer"].items() if not isinstance(v, dict)},
    }


def compose(overrides: Sequence[str], config_dir: str | os.PathLike[str] | None = None) -> Request:
    overrides = tidied(overrides)
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise UserError(f"there is no folder {config_dir}; check --config-dir")
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{Path(config_dir).resolve()}')}]")
    outer, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None  # The caller may use Hydra too.
    try:
        with plain_errors(), hydra.initialize_config_dir(str(conf_folder()), version_base="1.3"):
            config = hydra.compose("config", overrides, return_hydra_config=True)
            run_dir, sweep_dir = str(config.hydra.run.dir), str(config.hydra.sweep.dir)
    finally:
        GlobalHydra.instance().hydra = outer
    own = OmegaConf.masked_copy(config, [key for key in map(str, config) if key != "hydra"])
    return replace(
        Request.of(own, overrides, Path(run_dir).expanduser() if run_dir else None), sweep_dir=Path(sweep_dir)
    )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn Hydra's errors, which run to many lines, into one."""
    try:
        yield
    except OverrideParseException as error:
        key = error.override.partition("=")[0]
        raise UserError(f"cannot parse {error.override}; quote a value twice, as in \"{key}='a [b].nc'\"") from error
    except (HydraException, OmegaConfBaseException) as error:
        if "Ambiguous value" in str(error):
            remedy = "add --multirun to sweep, write [a,b] for a list, or quote it twice, as in \"key='a,b'\""
        elif options := getattr(error, "options", None):
            remedy = f"choose from {', '.join(options)}"
        elif "override 'experiment'" in str(error):
            remedy = "write +experiment="
        else:
            remedy = "list the settings with --cfg job, or add a new one with a leading +"
        raise UserError(f"{first_line(error).rstrip('.')}; {remedy}") from error
