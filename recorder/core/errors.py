"""The errors that recorder raises."""

MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    AssertionError,
)
"""What Python and its libraries raise when they are given content that makes no sense."""


class RecorderError(Exception):
    """Base class of every error that recorder raises on purpose."""


class ContractError(RecorderError, ValueError):
    """A value cannot be recorded truthfully, or an argument makes no sense."""


class DatasetError(RecorderError):
    """A dataset cannot be opened, read or appended to."""


class DamageError(DatasetError):
    """A file of a dataset is missing or differs from what was written."""

    file: str = ""
    reason: str = ""


class ReplayError(DatasetError):
    """A dataset's env cannot be rebuilt, or does not repeat an episode."""


def damaged(path: object, reason: str) -> DamageError:
    error = DamageError(
        f"{path} is damaged: {reason}. Restore it from a copy, or save the rest with "
        "`recorder check --salvage`."
    )
    error.file, error.reason = str(path), reason
    return error
