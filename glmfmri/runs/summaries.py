"""A study's summaries of its events, such as accuracy, for group models and exclusion rules."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from glmfmri.design.queries import parse_query, parse_sum, query_numbers, query_rows
from glmfmri.errors import DesignError, OptionError
from glmfmri.options import Options

FIGURES = ("mean_fd", "censored", "n_runs")
"""The figures that every study has beside its summaries."""
_OF_QUALITY = ("volumes", "max_fd", "outlying", "tsnr", "coverage", "excluded", "warnings")
_LABELS = ("participant_id", "session", "task", "run")
"""Summaries stand beside these columns in the table of quality."""


class Summary(Options):
    """An entry of the table [summaries]."""

    mean: str
    """A column or a sum of columns to average, or a query whose share of the events is wanted."""

    where: str | None = None
    """Use only the events that meet this query."""

    @property
    def definition(self) -> str:
        """What it is in words. A run's totals are kept under this, so none passes for another."""
        return f"the mean of {self.mean}" + (f" where {self.where}" if self.where else "")

    def total(self, events: pd.DataFrame) -> tuple[float, int]:
        """The sum over one run's events that have a value, and their number."""
        values = self._reader()(events, self.mean)
        if self.where:
            values = values[query_rows(events, self.where) == 1]
        return float(np.nansum(values)), int(np.isfinite(values).sum())

    def _reader(self) -> Callable[[pd.DataFrame, str], np.ndarray]:
        try:
            parse_sum(self.mean)
        except DesignError:
            parse_query(self.mean)
            return query_rows
        return query_numbers

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        self._reader()
        if self.where is not None:
            parse_query(self.where)
        return self


def read_summary(name: str, given: Any) -> Summary:
    """An entry of [summaries]: its options, or the text of its mean alone."""
    if not name.isidentifier() or name in (*FIGURES, *_OF_QUALITY, *_LABELS):
        raise OptionError(f"Give {name!r} a name of letters, digits and _ that no figure has yet.")
    return Summary(**dict(given)) if isinstance(given, Mapping | Summary) else Summary(mean=given)
