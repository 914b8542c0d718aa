"""A ready-made design matrix, in place of events."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design, DesignOptions, cells, design_from_columns
from glmfmri.design.columns import KIND, check_shape
from glmfmri.design.timing import kept_volumes
from glmfmri.errors import InputError, OptionError, counted, listing, suggestion
from glmfmri.io.formats.source import FilePath, Place, Source
from glmfmri.io.formats.stored_designs import Stored, of_table, read_stored
from glmfmri.notices import Notice
from glmfmri.options import changed
from glmfmri.paths import user_path

_DRIFT_OPTIONS = ("high_pass", "drift", "polynomial_degree")


@dataclass(frozen=True, eq=False, repr=False)
class DesignMatrix(Source):
    """Columns that are used as they are: a table, a DataFrame, design.mat, X.xmat.1D or SPM.mat.

    `names` renames the first columns, for a file that has no names. `task` picks the task columns
    by name or pattern, and the rest are confounds. Give every `Run` the same X.xmat.1D or SPM.mat,
    in its order, or pick one of its runs with `run`, counting from 1.
    """

    matrix: FilePath | pd.DataFrame | np.ndarray
    _: KW_ONLY
    names: Sequence[str] | None = None
    task: Sequence[str] | None = None
    run: int | None = None

    def is_like(self, other: object) -> bool:
        return isinstance(self.matrix, str | os.PathLike) and super().is_like(other)

    def build(
        self,
        place: Place,
        confounds: pd.DataFrame | None,
        censor: ArrayLike | None,
        options: DesignOptions,
    ) -> Design:
        for name in DesignOptions.model_fields:
            if name not in (*_DRIFT_OPTIONS, "confound_columns") and changed(options, [name]):
                raise OptionError(
                    f"The option {name} shapes columns from events, but the design is ready-made. "
                    "Leave it out, or give events."
                )
        stored, times = self._stored(place), place.timing.times
        table, notices = stored.table, list(stored.notices)
        check_shape(table, len(times))
        dropped = ~(kept_volumes(censor, len(times)) & ~np.isin(range(len(times)), stored.censored))
        if stored.censored:
            text = f"Censored {counted(len(stored.censored), 'volume')}, as the design does."
            notices.append(Notice("design_censors", text))
        # The constant is added back, and other runs' nuisance columns are zero here.
        varies = {name: table[name][~dropped].nunique(dropna=False) > 1 for name in table.columns}
        terms = self._terms(stored, varies, notices)
        task = [name for names in terms.values() for name in names]
        rest = [name for name in table.columns if varies[name] and name not in task]
        drift = [name for name in rest if name in (stored.drift or ())]
        design = design_from_columns(
            table[task],
            times,
            confounds,
            dropped,
            options,
            terms=terms,
            covariates=table[[name for name in rest if name not in drift]],
            drift=table[drift] if _keeps_own_drift(stored, options, notices) else None,
        )
        return replace(design, notices=(*notices, *design.notices))

    def _stored(self, place: Place) -> Stored:
        if isinstance(self.matrix, str | os.PathLike):
            stored = read_stored(user_path(self.matrix), place, self.run)
        elif np.ndim(self.matrix) == 2:
            table = pd.DataFrame(self.matrix)
            names = [
                name.strip() if isinstance(name, str) else f"column_{k}"
                for k, name in enumerate(table.columns, 1)
            ]
            stored = of_table(table.set_axis(names, axis=1))
        else:
            raise InputError("A design must be a path, a DataFrame or a (volumes, columns) array.")
        old, new = list(stored.table.columns), _listed(self.names)
        source = cells.source(stored.table, KIND)
        if new and stored.terms is not None:
            raise OptionError(f"{source} names its own columns, so give no names.")
        if len(new) > len(old):
            raise OptionError(f"{source} has {len(old)} columns, but {len(new)} names are given.")
        return replace(stored, table=stored.table.set_axis(new + old[len(new) :], axis=1))

    def _terms(
        self, stored: Stored, varies: dict[str, bool], notices: list[str]
    ) -> dict[str, list[str]]:
        table, known = stored.table, stored.terms or {}
        if wanted := _listed(self.task):
            choices = {name: [name] for name in table.columns} | known
            terms: dict[str, list[str]] = {}
            for pattern in wanted:
                if not (found := cells.matching(pattern, list(choices))):
                    raise InputError(
                        f"{cells.source(table, KIND)} has no column that matches {pattern!r}. "
                        f"{suggestion(pattern, choices)}"
                    )
                terms |= {name: choices[name] for name in found}
            in_bases = {n for term, names in terms.items() for n in names if n != term}
            return {term: names for term, names in terms.items() if term not in in_bases}
        if stored.terms is not None:
            return known
        others = [name for name in table.columns if name not in (stored.drift or ())]
        task = [name for name in others if varies[name] or not table[name].any()]
        text = (
            f"The design's task columns are taken to be {listing(task)}. If some are confounds, "
            "name the others with --task-columns (task= in Python)."
        )
        notices.append(Notice("task_columns_assumed", text))
        return {name: [name] for name in task}


def _listed(names: Any) -> list[str]:
    return list(DesignOptions(conditions=names).conditions)


def _keeps_own_drift(stored: Stored, options: DesignOptions, notices: list[str]) -> bool:
    """Whether the design's own drift terms are used, and not those of the options."""
    adds_none = options.drift == "none" or (options.drift == "cosine" and not options.high_pass)
    if stored.drift is None and not adds_none:
        text = (
            "The design has no columns that are marked as drift, so drift terms were added. To fit "
            "it as it is, set drift to 'none'."
        )
        notices.append(Notice("drift_added", text))
    elif not adds_none and changed(options, _DRIFT_OPTIONS):
        text = "The design's own drift terms were replaced by those of the options."
        notices.append(Notice("drift_replaced", text))
        return False
    return stored.drift is not None
