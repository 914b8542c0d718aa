"""The options of a similarity analysis, and of its group test."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_serializer, field_validator

from glmfmri.group.options import ScoreOptions
from glmfmri.inference.options import Sided
from glmfmri.options import Names, Options
from glmfmri.paths import user_path
from glmfmri.results.provenance import describe
from glmfmri.similarity.options import RsaSettings

MEAN_DISTANCE = "distance"
"""Stands beside the models' names, in tables and maps, for the mean over all pairs."""

OFFERED = "rsa "
"""Starts the name under which the group level knows a model's scores, or the mean distance."""

BY_LAG = " by lag"
"""Ends that name for the scores at each lag."""

_TAKEN = (MEAN_DISTANCE, "region", "voxels", "shrinkage", "lower_ceiling", "upper_ceiling")
_TABLE_ENDINGS = (".tsv", ".csv", ".txt", ".xlsx", ".xls", ".ods")


class RsaOptions(RsaSettings):
    """The table [rsa], and the keywords of `rsa`."""

    models: dict[str, Any] = Field(default_factory=dict)
    """For each name, a table of dissimilarities with the conditions' names on its rows and columns,
    or an events column. C(column) takes its numbers as categories."""

    @field_validator("models", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> dict[str, Any]:
        """Flags give texts such as 'animacy=animacy.tsv', 'animacy.tsv' and 'size'."""
        if isinstance(given, Mapping):
            pairs = [(str(name), _as_source(model)) for name, model in given.items()]
        else:
            several = given if isinstance(given, list | tuple) else [given]
            pairs = [_named(model) for model in several if model is not None]
        if len(dict(pairs)) < len(pairs) or dict(pairs).keys() & set(_TAKEN):
            raise ValueError(f"give each model a name of its own, and none of {', '.join(_TAKEN)}")
        return dict(pairs)

    @property
    def settings(self) -> RsaSettings:
        """All but the models, which may be tables."""
        return RsaSettings(**{name: getattr(self, name) for name in RsaSettings.model_fields})

    @field_serializer("models")
    def _described(self, models: dict[str, Any]) -> dict[str, str]:
        return {name: describe(source) for name, source in models.items()}


def _as_source(given: Any) -> Any:
    is_file = isinstance(given, str) and given.casefold().endswith(_TABLE_ENDINGS)
    return user_path(given) if is_file or isinstance(given, os.PathLike) else given


def _named(given: Any) -> tuple[str, Any]:
    if not isinstance(given, str | os.PathLike):
        raise ValueError("give each model a name, as in {'animacy': table}")
    name, _, text = given.rpartition("=") if isinstance(given, str) else ("", "", given)
    source = _as_source(text)
    return name or (source.stem if isinstance(source, Path) else source), source


class ItemOptions(Options):
    """Which trials show the same item in two phases. The table [items], and keywords.

    >>> ItemOptions(item="word", first="task=study", split="memory").matched
    ['trial_type']
    """

    item: str = "item"
    """The column that names each trial's item, alike in both phases."""

    first: str | None = None
    """The trials of the first phase, as in task=study or run=1,2. It must be given."""

    second: str | None = None
    """Those of the second phase, which lie in other runs. By default, all the rest."""

    split: str | None = None
    """A column of either phase, such as whether the item was remembered. Each of its levels gets a
    result, and so does each difference of two."""

    match: Names = ("trial_type",)
    """The columns, or none, in which the different items must agree with the item itself, so that
    a category's pattern does not pass for an item's."""

    @property
    def matched(self) -> list[str]:
        """The columns of `match`, without that of the item."""
        return [name for name in self.match if name not in (self.item, "none")]


class GroupItemOptions(ScoreOptions):
    """A group test of item similarity.

    >>> GroupItemOptions().sided
    'two'
    """

    sided: Sided = "two"
    """Which effects a t test looks for. Items can also grow less like themselves."""


class GroupRsaOptions(ScoreOptions):
    """A group test of distances and of models' scores.

    >>> GroupRsaOptions(sided="positive", permutations=999).permutations
    999
    """

    permutations: Annotated[int, Field(ge=19, le=1_000_000)] = 4999
    """How many sign flips or permutations of the subjects make the null distribution."""

    seed: Annotated[int, Field(ge=0)] = 0
    """Seed of the permutations."""
