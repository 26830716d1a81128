"""The download cache."""

import os
from pathlib import Path

import pooch

from lstnet_pl.errors import UserError


def cache_folder() -> Path:
    return Path(os.environ.get("LSTNET_PL_DATA") or pooch.os_cache("lstnet_pl")).expanduser()


def fetch(name: str, url: str, checksum: str | None) -> Path:
    """The cached file `name`, downloaded first if it is absent or damaged. It appears whole or not at all."""
    path = cache_folder() / name
    try:
        return Path(pooch.retrieve(url, checksum, fname=path.name, path=path.parent))
    except OSError as error:
        raise UserError(
            f"cannot download {url} ({type(error).__name__}); put it at {path} by hand, or point LSTNET_PL_DATA at a "
            "folder that holds it"
        ) from error
    except ValueError as error:
        raise UserError(f"{url} does not have the hash {checksum}; try again, or put a sound copy at {path}") from error
