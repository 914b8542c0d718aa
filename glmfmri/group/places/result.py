"""The result of group tests at named places, which an analysis may add fields to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.io.space import Space
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Output, Tsv, write_outputs

_TEXT = (
    *("participant_id", "session", "task", "space", "hemi", "group", "map", "condition"),
    *("method", "model", "versus", "contrast", "test", "region", "other", "x", "series"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaceTests(Result):
    """A group's tests at named places, such as regions or pairs of them."""

    stems: ClassVar[Mapping[str, str]]
    """For each field that is a table, its file's name without the `prefix` and the extension."""

    tests: Any = None
    """A DataFrame with a row for each contrast, test and place, as `region_tests` gives."""
    tested: Any = None
    """A DataFrame of the subjects' values that entered the models."""
    plotted: Any = None
    """A DataFrame of the values in the figures of the tested effects, at up to 8 places each."""
    notices: tuple[str, ...] = ()
    space: Space = field(default_factory=lambda: Space(np.zeros(0, bool)))
    """Where the columns of its maps lie, if it has any."""
    alpha: float = 0.05
    """The family-wise error rate at which its maps are drawn."""
    prefix: str = ""
    """In a study, how the names of its files start."""

    @classmethod
    def _all_stems(cls) -> dict[str, str]:
        return {**cls.stems, "plotted": cls.stems["tests"].replace("ests", "estsPlotted")}

    def list_outputs(self) -> Iterator[Output]:
        """Its tables, but for those with no rows."""
        for name, stem in self._all_stems().items():
            if (table := getattr(self, name)) is not None and len(table):
                yield Tsv(stem, table.reset_index() if table.index.name else table, name=name)

    @classmethod
    def table_of(cls, result: Result, name: str) -> pd.DataFrame | None:
        """One of the tables of a result of this kind, which is read now if that is a saved one."""
        if not isinstance(result, SavedResult):
            return getattr(result, name)
        saved, file = result.saved, f"{result.record.prefix}{cls._all_stems()[name]}.tsv"
        return saved.table(file, saved.roles[file].text or _TEXT) if saved.has(file) else None

    def _write(self, out: Transaction) -> None:
        # The first job of a step in a study's folder has a name without its task and space.
        write_outputs(out, self.space, self.list_outputs(), self.prefix)
