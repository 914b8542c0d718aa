"""Errors that the user can mend, notices that they should read, and phrases for both."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class GlmfmriError(ValueError):
    """Base of every error that the user can mend. The message names the cause and the remedy.

    >>> import glmfmri as gf
    >>> try:
    ...     gf.Model(smoth=6)
    ... except gf.GlmfmriError as error:
    ...     print("smooth" in str(error))
    True
    """


class InputError(GlmfmriError):
    """A file, table, image or array cannot be used as it is."""


class OptionError(GlmfmriError):
    """An option is unknown or has an impossible value."""


class DesignError(GlmfmriError):
    """The events, confounds and timing do not make a model that can be fitted."""


class ContrastError(GlmfmriError):
    """A contrast cannot be read."""


class NotEstimableError(ContrastError):
    """A contrast is well formed, but the data hold no estimate of it."""


class OutputError(GlmfmriError):
    """Results cannot be written."""


class GlmfmriWarning(UserWarning):
    """A notice: something was decided or left out, and the user should know.

    A result keeps the same sentences in its `notices`. To hide the warnings:

    >>> import glmfmri as gf, pandas as pd, warnings
    >>> events = pd.DataFrame({"onset": [10, 10], "duration": 20})
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", gf.GlmfmriWarning)
    ...     design = gf.design_matrix(events, range(0, 100, 2))
    """


@contextmanager
def located(place: str, kind: type[GlmfmriError] | None = None) -> Iterator[None]:
    """Lead any error with the `place` that it is about, and make it one of this `kind`, if any."""
    try:
        yield
    except GlmfmriError as error:
        error.args = (f"{place}: {error}",)
        raise (kind(*error.args) if kind else error) from None


def warn_of(notices: Iterable[str]) -> None:
    """Raise each notice as a warning that points at the caller of the public function."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "glmfmri":
        frame, level = frame.f_back, level + 1
    for notice in notices:
        warnings.warn(notice, GlmfmriWarning, stacklevel=level)


def counted(count: int, noun: str) -> str:
    """A number with its noun, as in "1 run", "1,200 voxels" or "2 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to `name`, or else lists the known names."""
    names = list(known)
    by_folded_case = {candidate.casefold(): candidate for candidate in names}
    close = difflib.get_close_matches(name.casefold(), by_folded_case, n=1)
    if close:
        return f"Did you mean {by_folded_case[close[0]]!r}?"
    return f"Choose from {listing(names)}."
