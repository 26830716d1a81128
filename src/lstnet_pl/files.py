"""Writing a file so that a reader sees all of it or none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lstnet_pl.errors import UserError, first_line

DRAFT_PREFIX = ".partial-"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path near `path`. The file or folder written there replaces `path` if the block succeeds."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=DRAFT_PREFIX) as folder:
            draft = Path(folder, path.name)
            yield draft
            if draft.is_dir() and path.is_dir():
                path.rename(draft.with_name(f"{path.name}.old"))
            draft.replace(path)
    except OSError as error:
        raise UserError(
            f"cannot write {path} ({first_line(error)}); free some space or choose another place"
        ) from error
