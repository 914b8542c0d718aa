"""Group models of a long table of subjects' values at named places.

The table has the columns participant_id, contrast and effect, and those that name the places, such
as region. It may have session, task, acquisition, run and hemi, and `row` for F contrasts. Subjects
are chosen and designs are built by the same code as for maps. With a column `trial`, each trial
is a row of the design, and the model can name any other column of the table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.variables import KIND
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.group.fit import GroupFit, GroupPlan, plan_group
from glmfmri.group.options import GroupOptions
from glmfmri.group.sources import ENTITY_COLUMNS, MapSource, without_entities
from glmfmri.io.space import Space
from glmfmri.paths import user_path

LABEL_COLUMNS = {key: name for key, name in ENTITY_COLUMNS.items() if key != "contrast"}
LABEL_COLUMNS |= {"hemi": "hemi"}
"""The entities of file names that become columns, with those columns' names."""
TRIAL = "trial"


class SubjectValues(MapSource):
    """One subject's values of one contrast. `data` is (contrast rows, places), NaN for none."""

    @property
    def f_rows(self) -> int:
        return len(self.data)


@dataclass(frozen=True, eq=False, kw_only=True)
class PlaceModel(GroupPlan):
    """The model of one first-level contrast, or of the cells of within-subject factors."""

    about: Mapping[str, str]
    """The columns that tell it from the other models of its job: contrast, and any others."""
    places: pd.DataFrame
    """A row for each place, with its hemisphere where those are separate files."""

    @property
    def name(self) -> str:
        return model_name(self.about)

    @cached_property
    def fit(self) -> GroupFit:
        effects = np.array([source.data[source.volume or 0] for source in self.sources])
        space = Space(np.ones(len(self.places), bool))
        return self.fit_of(effects - (self.model.chance or 0), None, space, "")

    def values(self) -> pd.DataFrame:
        """Those that the model uses, with each subject's `group`: their levels between subjects.

        A mixed model adds its variables, its groups and `fitted`, the sum of the fixed effects.
        """
        design, sources, chance = self.design, self.sources, self.model.chance or 0
        factors = [factor.as_given for factor in design.between_factors]
        about = {
            "model": self.name,
            "participant_id": design.labels,
            "session": [source.entities.get("ses") for source in sources],
            TRIAL: [(source.columns or {}).get(TRIAL) for source in sources],
            "group": [", ".join(factor[row] for factor in factors) for row in range(len(sources))],
            "contrast": [source.condition_key or "" for source in sources],
            "row": [(source.volume or 0) + 1 for source in sources],
        }
        rows, values = pd.DataFrame(about).dropna(axis=1, how="all"), {"effect": self.fit.effects}
        if design.random:
            rows = rows.join(design.rows.drop(columns=[*rows, *self.places], errors="ignore"))
            values["fitted"] = design.fixed @ self.fit.coefficients
        table = rows.merge(self.places, how="cross")[[*self.places, *rows]]
        return table.assign(**{name: array.ravel() + chance for name, array in values.items()})


def model_name(about: Mapping[Any, Any]) -> str:
    """The contrast, and after it in brackets whatever else tells the model from others."""
    others = [f"({label})" for column, label in about.items() if column != "contrast"]
    return " ".join([about["contrast"], *others])


def by_model(
    values: pd.DataFrame, options: GroupOptions, apart: Sequence[str] = ()
) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """The `about` and the rows of each model: one for each contrast, unless it compares them.

    Values that differ in the columns `apart` never share a model.
    """
    values = values.assign(contrast=values.get("contrast", ""), row=values.get("row", 1))
    values = values.fillna({"contrast": ""})
    names: Any = values["contrast"]
    if options.within or "contrast" in options.columns:
        names = pd.Series(" by ".join(options.within), values.index)
    keys = [*(values[column].to_numpy() for column in apart), names.to_numpy()]
    for labels, rows in values.groupby(keys, sort=False):
        yield dict(zip([*apart, "contrast"], map(str, labels), strict=True)), rows


def plan_model(
    about: Mapping[str, str],
    values: pd.DataFrame,
    table: Any,
    options: GroupOptions,
    places: Sequence[str] = ("region",),
) -> PlaceModel:
    """Choose the subjects, build the design and read the contrasts.

    `about` and `values` come from `by_model`, `table` has the covariates, and `places` are the
    columns that name a place. The places of both hemispheres are in one model.
    """
    if options.method == "mixed":
        raise OptionError(
            "The voxels' variances do not give that of a region's mean, so mixed effects cannot "
            "test regions. Use the method 'ols'."
        )
    where = [column for column in ("hemi", *places) if column in values]
    labels = [column for column in ENTITY_COLUMNS.values() if column in values]
    own = own_columns(values, options)
    who = list(dict.fromkeys(["participant_id", *labels, *own.values()]))
    who += ["map"] if "map" in values and "hemi" not in values else []
    source_numbers, place_numbers = (
        values.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
        for columns in (who, where)
    )
    shape = source_numbers.max() + 1, values["row"].max(), place_numbers.max() + 1
    slots = np.ravel_multi_index((source_numbers, values["row"] - 1, place_numbers), shape)
    if (is_repeated := pd.Index(slots).duplicated()).any():
        first = values[is_repeated].iloc[0]
        raise InputError(
            f"{first['participant_id']} has two values for the region "
            f"{listing(first[list(places)])}. Give each once, or tell them apart by a column "
            "session, run, trial or contrast."
        )
    data = np.full(shape, np.nan)
    data.flat[slots] = values["effect"]
    rank = int(np.linalg.matrix_rank(np.hstack([*np.nan_to_num(data)]), rtol=1e-5))
    first_rows = values[~pd.Index(source_numbers).duplicated()].to_dict("records")
    sources = [_source(*pair, rank, own) for pair in zip(data, first_rows, strict=True)]
    plan = plan_group(sources, table, options).with_tests(options)
    named = values.loc[~pd.Index(place_numbers).duplicated(), where]
    return PlaceModel(**vars(plan), about=about, places=named.reset_index(drop=True))


def own_columns(values: pd.DataFrame, options: GroupOptions) -> dict[str, str]:
    """`trial` and those of the model's columns that trials have, with their headers in `values`."""
    names = without_entities([TRIAL, *options.columns])
    positions = {name: cells.find_column(values, KIND, name) for name in names if TRIAL in values}
    return {name: str(values.columns[k]) for name, k in positions.items() if k is not None}


def _source(
    data: np.ndarray, about: Mapping[Any, Any], rank: int, own: Mapping[str, str]
) -> SubjectValues:
    """A map whose name has no subject's label keeps its path, by which a table can find it.

    `rank` is the number of linearly independent rows of the contrast, and `own` the `own_columns`.
    """
    subject, contrast = str(about["participant_id"]), about["contrast"] or None
    name = str(about.get("map", f"the values of {subject}"))
    path = user_path(name).absolute() if "map" in about else None
    labels = {
        key: str(about[column])
        for key, column in ENTITY_COLUMNS.items()
        if pd.notna(about.get(column)) and about[column] != ""
    }
    return SubjectValues(
        data,
        name,
        path if path and path.is_file() else None,
        None if subject == name else subject,
        condition_key=contrast,
        labels=labels,
        sidecar={"NumeratorDegreesOfFreedom": rank},
        columns={column: about[header] for column, header in own.items()},
    )


def notices_of(models: Sequence[PlaceModel]) -> list[str]:
    return list(dict.fromkeys(notice for model in models for notice in model.notices))
