"""The one description of a group analysis, for keyword arguments, flags and model files."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from glmfmri.design.cells import label
from glmfmri.design.group.formula import SUBJECT, parse_formula
from glmfmri.design.options import MissingCodes
from glmfmri.design.queries import names_in, parse_query
from glmfmri.inference.options import InferenceOptions, Sided
from glmfmri.io.regions.sources import AtlasOption, MaskOption
from glmfmri.options import Names, Options, Several, name_equals

_MOST_FACTORS, _MOST_CELLS = 4, 256
_NOT_FOR_TRIALS = (
    *("maps", "method", "in_order", "zeros", "atlas", "threshold", "conjunctions", "tfce", "fwe"),
    *("cluster_threshold", "min_cluster_size", "connectivity", "peaks_per_cluster", "mesh"),
    *("peak_distance", "mask"),
)


Contrasts = Annotated[tuple[str, ...], name_equals("; ")]


class GroupModel(Options):
    """How subjects' maps are modelled.

    >>> GroupModel(formula="group + age", subjects="site != 'b'").columns
    ('group', 'age', 'site')
    """

    other_forms: ClassVar[dict[str, Any]] = {
        "within": Mapping[str, Sequence[float]] | str | Sequence[str] | None,
        "missing_values": Mapping[str, Any] | None,
        "contrasts": Mapping[str, str | Sequence[str]] | None,
    }

    formula: str = "1"
    """Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone.
    Random terms make it a mixed model: 'group * months + (1 + months | participant_id)'."""

    subjects: str | None = None
    """Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'"."""

    missing_values: MissingCodes = ()
    """Codes that stand for a missing value in the table: COLUMN=CODE for each, as in age=-999."""

    within: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Within-subject factors over first-level conditions, each with its levels, as in
    'load=low,high'. They are crossed with each other and with the formula."""

    cells: Names = ()
    """The first-level name of each cell of within, with the last factor changing fastest; or one
    pattern such as '{load}_{side}'. By default the cell's levels, in the order of the factors."""

    within_test: Literal["auto", "multivariate", "univariate"] = "auto"
    """The F test of several differences within subjects. univariate has the Greenhouse-Geisser
    correction. auto is multivariate, unless the subjects are too few for that."""

    method: Literal["ols", "mixed"] = "ols"
    """ols tests the subjects' effects. mixed also weights each by its first-level variance."""

    equal_variances: bool = False
    """Assume that all subjects are as noisy as each other, as Student's t does. By default each
    map's noise is learnt from all its voxels or regions."""

    min_coverage: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of subjects, in each group compared, who must have data for a voxel's test."""

    blocks: str | None = None
    """A column of the table, such as site. Subjects are permuted only within its levels."""

    in_order: bool = False
    """Vouch that the table's rows are in the order of the maps, where no label joins them."""

    zeros: Literal["auto", "missing", "data"] = "auto"
    """What an exact 0 in a map means. auto takes it for outside the brain, except in glmfmri's
    own maps and in maps of few values around 0, such as accuracy minus chance."""

    chance: float | None = None
    """Subtracted from every map, for accuracy maps from other tools."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the model needs from the table or from the maps' names."""
        formula = parse_formula(self.formula)
        grouping = (name for name in formula.grouping if name != SUBJECT)
        names = [*formula.columns, *grouping, *filter(None, [self.blocks])]
        names += [entry.partition("=")[0].strip() for entry in self.missing_values]
        if self.subjects is not None:
            names += names_in(parse_query(self.subjects))
        return tuple(name for name in dict.fromkeys(names) if name not in self.within)

    @field_validator("within", mode="before")
    @classmethod
    def _factors(cls, given: Any) -> Any:
        """Flags give texts such as 'load=low,high'."""
        if isinstance(given, str | list | tuple):
            texts = [given] if isinstance(given, str) else given
            given = dict(str(text).partition("=")[::2] for text in texts)
        if not isinstance(given, Mapping):
            return given or {}
        factors = {}
        for name, levels in given.items():
            listed = levels if isinstance(levels, list | tuple) else str(levels).split(",")
            labels = tuple(map(label, listed))
            if not label(name) or "" in labels or len(set(labels)) < max(len(labels), 2):
                raise ValueError(
                    "give each factor a name and two different levels or more, as in "
                    "load=low,high or, in a model file, within = { load = ['low', 'high'] }. To "
                    "test that effects lie within a size, give within_size (--within-size)"
                )
            factors[label(name)] = labels
        if len(factors) > _MOST_FACTORS or math.prod(map(len, factors.values())) > _MOST_CELLS:
            raise ValueError(f"give at most {_MOST_FACTORS} factors and {_MOST_CELLS} cells")
        return factors

    @model_validator(mode="after")
    def _cells_need_factors(self) -> Self:
        if self.cells and not self.within:
            raise ValueError("cells names the cells of within-subject factors. Set within too.")
        return self


class GroupOptions(InferenceOptions, GroupModel):
    """A group model, the contrasts to write and how to threshold them.

    >>> GroupOptions(formula="group", contrasts={"disease": "patient - control"}).contrasts
    ('disease=patient - control',)
    """

    table: Path | None = None
    """Table with a row per subject or per map. In a BIDS study, by default participants.tsv
    with the columns of sessions.tsv and phenotype."""

    contrasts: Contrasts = ()
    """Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term."""

    atlas: AtlasOption = None
    """Names the clusters and peaks. By default that of [regions], or in MNI space a fetched one."""

    @model_validator(mode="after")
    def _blocks_need_permutations(self) -> Self:
        if not self.permutations:
            self.refuse_idle("blocks", remedy="Ask for permutations too")
        return self

    def for_scores(self) -> Self:
        """These options for values that only signal lifts above 0, such as accuracy less chance.

        A test of their mean alone is one-sided, unless its side has been chosen.
        """
        others = [text for text in self.contrasts if text.rpartition("=")[2].strip() != "mean"]
        has_terms = others or self.within or parse_formula(self.formula).columns
        if has_terms or "sided" in self.given():
            return self
        return self.model_copy(update={"sided": "positive"})

    def with_conjunctions(self, parts: Mapping[str, Sequence[str]]) -> Self:
        """These options with other conjunctions, each given by the names of its tests."""
        texts = tuple(f"{name}={' & '.join(of)}" for name, of in parts.items())
        return self.model_copy(update={"conjunctions": texts})


class GroupTable(GroupOptions):
    """The table [group], or one of the tables [groups.NAME]."""

    maps: Names = ()
    """The first-level contrasts to model, each on its own. By default all."""

    covariates: Several[Path] = ()
    """Further tables with a row for each subject or session, whose columns the model may use."""

    mask: MaskOption = None
    """Test only this image, region or sphere. The subjects' own maps stay whole."""

    rows: Literal["maps", "trials"] = "maps"
    """With trials, the model is of single trials' means in [regions], and its formula and query
    can name events columns."""

    @model_validator(mode="after")
    def _cells_are_the_maps(self) -> Self:
        if self.table is None:
            self.refuse_idle("in_order", remedy="Name a table")
        if not self.columns:
            self.refuse_idle("covariates", remedy="Use a column of theirs in the formula")
        if self.rows == "trials":
            self.refuse_idle(*_NOT_FOR_TRIALS, remedy="Set rows to 'maps'")
            if self.within:
                raise ValueError("Trials have their factors as columns. Name them in the formula.")
        if self.maps and self.within:
            raise ValueError("With within, the maps are its cells. Name them in cells, not maps.")
        return self


class ScoreOptions(Options):
    """Whose scores, such as accuracies, are tested outside a study, and how."""

    other_forms: ClassVar[dict[str, Any]] = {"contrasts": GroupModel.other_forms["contrasts"]}

    subjects: str | None = None
    """Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'"."""

    contrasts: Contrasts = ()
    """Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term."""

    sided: Sided | None = None
    """Which effects a t test looks for. By default positive for the mean alone, and else two."""

    equal_variances: bool = False
    """Assume that all subjects are as noisy as each other, as Student's t does. By default each
    subject's noise is learnt from all the regions."""

    def as_analysis(self) -> GroupOptions:
        """These options, and those that a subclass adds, as far as a group analysis has them."""
        shared = {k: v for k, v in self if k in GroupOptions.model_fields and v is not None}
        return GroupOptions().model_copy(update=shared)
