"""The error that users can mend themselves."""

from collections.abc import Collection


class UserError(ValueError):
    """A bad setting or file. The message is one line, with the value and the remedy."""


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise UserError(f"{name}={value} is not allowed; give a whole number of at least {least}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a setting that is not among `choices`."""
    if value not in list(choices):
        raise UserError(f"{name}={value} is unknown; choose from {', '.join(map(str, choices))}")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside a `UserError`."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
