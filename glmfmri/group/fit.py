"""From subjects' maps and a table to a group fit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from glmfmri import display, hooks
from glmfmri.design import cells
from glmfmri.design.group.design import GroupDesign, build_group_design
from glmfmri.design.group.formula import Formula, parse_formula
from glmfmri.design.group.misfit import check_blocks, check_random_terms, related_subjects
from glmfmri.engine.current import outdated_files
from glmfmri.errors import ContrastError, InputError, NotEstimableError, OptionError, listing
from glmfmri.glm.expressions import ContrastSpec, Weights, split_named
from glmfmri.glm.group.agreement import agreement, oddities
from glmfmri.glm.group.contrasts import default_contrasts, read_group_contrast
from glmfmri.glm.group.fit import GroupMaps, check_method
from glmfmri.glm.group.hypothesis import Hypothesis, WithinTest, make_hypothesis
from glmfmri.glm.group.scores import UnitScores
from glmfmri.glm.group.units import independent_units
from glmfmri.group.covariates import dataset_table
from glmfmri.group.joining import join
from glmfmri.group.learnt import unequal_learning
from glmfmri.group.mixed import fit_variances
from glmfmri.group.offered import declared_side
from glmfmri.group.options import GroupModel, GroupOptions
from glmfmri.group.selection import choose_subjects
from glmfmri.group.sources import (
    MapSource,
    check_kinds,
    count_f_rows,
    list_sources,
    require_same_weights,
    split_rows,
)
from glmfmri.group.table import lacking_columns, load_table, paths_in
from glmfmri.group.values import common_unit, find_variances, read_values
from glmfmri.group.within import assign_cells, with_factors
from glmfmri.inference.permutation import Permutable, evenly_noisy
from glmfmri.io.entities import Entities, spell
from glmfmri.io.regions import resolve_mask
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.options import Options, changed
from glmfmri.parallel import Progress, no_progress, serial_blas
from glmfmri.paths import user_path
from glmfmri.saving import Folder, save_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROW = "row"
"""The name of the factor that numbers the rows of first-level F contrasts."""

_NOT_WITH_RANDOM_TERMS = ("method", "blocks", "within_test", "equal_variances")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupFit(GroupMaps):
    """A fitted group model. Call `.contrast("mean")` or `.contrast("patient - control")`.

    >>> import glmfmri as gf, numpy as np
    >>> fit = gf.fit_group(np.random.default_rng(0).normal(size=(8, 100)))
    >>> len(fit.inputs), fit.contrast("mean").z.shape
    (8, (100,))
    """

    inputs: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per map: its subject and name, and its coverage, correlation and scale."""

    def plot(self) -> "Figure":
        """Draw how each map agrees with the others. Contrasts draw their own maps."""
        return hooks.plot("plot_agreement", self)

    def _repr_html_(self) -> str:
        about = f"{self._outline}. Effects are in {self.unit}."
        return display.summary_html("Group fit", [about], self.notices)

    def save(
        self,
        folder: Folder,
        contrasts: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
        *,
        threshold: Options | None = None,
        report: bool = True,
    ) -> Path:
        """Write the files and the `report` that `glmfmri group` would, and return the `folder`.

        `contrasts` are texts such as "disease=patient - control", or a dict by name; by default
        the mean and every term. `threshold` is an `InferenceOptions`. An earlier group model in
        the folder is set aside, for `glmfmri restore`.
        """
        return save_result(self, folder, report, contrasts=contrasts, threshold=threshold)

    def permutable(self, spec: ContrastSpec | Hypothesis) -> Permutable | UnitScores:
        """The contrast as a model of the subjects' summaries, for permutation tests.

        Its statistic is the contrast's own, with two exceptions. Mixed effects are tested as
        ordinary least squares would be, and several differences within subjects by the plain F.
        With random terms it is the scores of the largest independent units, such as families.
        """
        hypothesis = spec if isinstance(spec, Hypothesis) else self.hypothesis(spec)
        if self.design.random:
            return self.unit_scores(hypothesis)
        measures, blocks = hypothesis.measures, self.design.blocks
        with serial_blas():
            data = hypothesis.summarise(self.effects)
        basis, present = hypothesis.basis, np.isfinite(data[0])
        data[..., ~self.covered(hypothesis, present)] = np.nan
        if measures > 1 and hypothesis.learns_noise:
            basis, data = evenly_noisy(basis, hypothesis.rows, data)
        # A test of a size moves the data, so the weights of a t test must give its own effect.
        is_one_effect = hypothesis.weights.kind == "t"
        rows = hypothesis.as_written @ hypothesis.rows if is_one_effect else hypothesis.rows
        # The signs of bystanders say nothing about the effect, so they must not add rearrangements.
        flipped_together = np.where(hypothesis.bystanders, -1, hypothesis.subjects)
        return Permutable(
            data.reshape(-1, data.shape[2]),
            np.kron(np.eye(measures), basis),
            np.kron(np.eye(measures), rows),
            hypothesis.weights.kind,
            self.equal_variances,
            None if blocks is None else np.tile(blocks[hypothesis.subjects], measures),
            np.tile(flipped_together, measures),
            hypothesis.weights.text,
        )


@dataclass(frozen=True, eq=False)
class GroupPlan:
    """Maps that are joined to their table and have a design, but have not been read."""

    sources: tuple[MapSource, ...]
    """One for each row of the design."""
    variances: tuple[MapSource, ...] | None
    table: Any
    mask: Any
    """The table is as the user gave it, and so is the mask, unless it has become `Regions`."""
    design: GroupDesign
    model: GroupModel
    notices: tuple[str, ...]
    hypotheses: Mapping[str, Hypothesis] = field(default_factory=dict)
    """The tests to write, by name."""
    entities: Entities = field(default_factory=dict)
    """The task, space or hemisphere, which start the names of the model's files."""
    first_level: str = ""
    """In a study, the name of the subjects' maps, or of the factors whose cells they are."""

    @property
    def name(self) -> str:
        return ": ".join(filter(None, [spell(self.entities), self.first_level]))

    @property
    def outline(self) -> str:
        """What a dry run shows of it."""
        return f"{len(self.design.subjects)} subjects; {listing(self.hypotheses)}"

    @property
    def within_test(self) -> WithinTest:
        """The model's, except that rows which repeat each other have no multivariate test."""
        first = self.sources[0]
        if first.fields.get("NumeratorDegreesOfFreedom", first.f_rows) >= first.f_rows:
            return self.model.within_test
        if self.model.within_test == "multivariate":
            raise OptionError(
                "Some rows of the first-level F contrast follow from the others, so it has no "
                "multivariate test. Leave those rows out, or set within_test to 'univariate'."
            )
        return "univariate"

    def hypothesis(self, weights: Weights) -> Hypothesis:
        """A contrast under this plan. Whatever keeps it from being tested is raised here."""
        hypothesis = make_hypothesis(
            weights, self.design, self.model.equal_variances, self.within_test
        )
        check_method(hypothesis, mixed=self.model.method == "mixed")
        return hypothesis

    def with_tests(self, options: GroupOptions) -> Self:
        """Read the contrasts. With none given, a term that cannot be tested is only a notice."""
        if options.permutations and self.design.random:
            independent_units(self.design)  # it raises if there are too few to flip
        named = {}
        for name, expression in map(split_named, options.contrasts):
            if name in named:
                raise ContrastError(f"Two contrasts are called {name!r}. Give each its own NAME=.")
            named[name] = read_group_contrast(expression, self.design)
        hypotheses, refused = {}, []
        for name, weights in (named or default_contrasts(self.design)).items():
            options.check_size(name, weights.kind)
            try:
                hypotheses[name] = self.hypothesis(weights)
            except ContrastError as error:
                if named:
                    raise
                refused.append(Notice("untestable_term", str(error)))
        if not hypotheses:
            raise NotEstimableError(str(refused[0]))
        return replace(self, hypotheses=hypotheses, notices=(*self.notices, *refused))

    @cached_property
    def are_scores(self) -> bool:
        """Whether only signal lifts the maps' values above 0, as with accuracy less chance."""
        return self.model.chance is not None or declared_side(self.sources[0]) == "positive"

    def fit_of(
        self, effects: np.ndarray, variances: np.ndarray | None, space: Space, unit: str
    ) -> GroupFit:
        """The model of the sources' values (maps, columns), wherever they have been read from."""
        settings = self.model.equal_variances, self.model.min_coverage, self.within_test
        return GroupFit(
            self.design, effects, variances, space, unit, *settings, are_scores=self.are_scores
        )


def read_covariates(table: Any, columns: Sequence[str]) -> pd.DataFrame:
    """A table's file or DataFrame; or of a BIDS dataset's folder, what has these `columns`."""
    if isinstance(table, str | os.PathLike) and (folder := user_path(table)).is_dir():
        return dataset_table(folder, columns)
    return load_table(table)


def plan_group(
    maps: Any, table: Any, model: GroupModel, variances: Any = None, mask: Any = None
) -> GroupPlan:
    """Join the maps to the table, choose among them and build the design. No voxel is read."""
    if variances is not None and model.method != "mixed":
        raise OptionError("Only mixed effects use variances. Set the method to 'mixed'.")
    given = [] if maps is None else list_sources(maps)
    of_maps = {name for source in given[:1] for name in source.columns or ()}
    needed = [name for name in model.columns if name not in of_maps]
    frame = None if table is None else read_covariates(table, needed)
    given = given or list_sources(paths_in(pd.DataFrame() if frame is None else frame))
    notices, formula = list[str](), parse_formula(model.formula)
    origins, of_cells = assign_cells(given, model, notices)
    if formula.random and (idle := changed(model, _NOT_WITH_RANDOM_TERMS)):
        raise OptionError(
            f"{listing(idle)} would have no effect with random terms, which say how the maps vary "
            "and which belong together. Leave it out."
        )
    notices += check_kinds(of_cells, [*formula.columns, *model.within])
    rows, subjects = join(given, frame, model.in_order, notices)
    if frame is None and (unknown := lacking_columns(rows, model.columns)):
        raise InputError(f"The model names {listing(unknown)}, so it needs a table. Give one.")
    rows = with_factors(rows.iloc[origins], of_cells, model, frame)
    subjects = subjects[origins]
    rows, chosen = choose_subjects(rows, subjects, of_cells, model, notices)
    sources, within = [of_cells[index] for index in chosen], None
    # A map with a side came as a result's offer, and has been judged with that result.
    notices += outdated_files(source.path for source in sources if source.sided is None)
    if variances is not None:
        of_given = find_variances(given, variances, model.in_order)
        within = [of_given[origins[index]] for index in chosen]
    elif model.method == "mixed":
        within = find_variances(sources, None)

    f_rows, factors, row_factor = count_f_rows(sources), list(model.within), None
    repeated = np.repeat(chosen, f_rows)
    rows = rows.iloc[repeated].copy()
    if f_rows > 1:
        row_factor = cells.claim(ROW, set(cells.headers(rows)))
        rows[row_factor] = np.tile(np.arange(f_rows) + 1, len(chosen))
        factors.append(row_factor)

    def design_of(formula: Formula) -> GroupDesign:
        crossed = formula.crossed_with(factors)
        return build_group_design(rows, list(subjects[repeated]), crossed, model.blocks, row_factor)

    design = design_of(formula)
    if design.random:
        check_random_terms(design)
    if model.blocks:
        check_blocks(design, model.blocks)
    if model.blocks and not model.equal_variances and _needs_block_means(design):
        design = design_of(formula.with_factor(model.blocks))
        text = (
            f"{model.blocks!r} is fitted as a factor, since subjects with variances of their own "
            "cannot be exchanged within blocks. To permute within them, set equal_variances."
        )
        notices.append(Notice("blocks_in_formula", text))
    if between := [name for name in model.within if not design.variables[name].within]:
        raise InputError(
            f"No subject has maps at two levels of {listing(between)}. Put labels such as sub-01 "
            "in the maps' paths, or give a table with the columns map and participant_id."
        )
    used = split_rows(sources, f_rows, design.kept)
    common_unit(used)
    require_same_weights(used)
    notices += unequal_learning(design, used)
    notices += related_subjects(rows.iloc[design.kept], design.labels, design.formula)
    notices += [*design.notices, *_averaged(design, used)]
    of_used = None if within is None else split_rows(within, f_rows, design.kept)
    return GroupPlan(used, of_used, table, resolve_mask(mask), design, model, tuple(notices))


def _needs_block_means(design: GroupDesign) -> bool:
    """Whether the design has more than a mean, and lacks the mean of some exchangeability block.

    Permuting subjects of unequal variance can treble the family-wise error. Sign flips hold it, but
    would take a block's mean for an effect unless the model has it.
    """
    assert design.blocks is not None
    members = np.eye(design.blocks.max() + 1)[design.blocks]
    left = members - design.between @ np.linalg.lstsq(design.between, members)[0]
    return design.between.shape[1] > 1 and bool(np.abs(left).max() > 1e-6)


def _averaged(design: GroupDesign, sources: Sequence[MapSource]) -> list[Notice]:
    """The notice of maps that the formula does not tell apart."""
    alike: dict[tuple[int, bytes], list[MapSource]] = {}
    for subject, row, source in zip(design.subject, design.within, sources, strict=True):
        alike.setdefault((subject, row.tobytes()), []).append(source)
    for same in alike.values():
        if len(contrasts := {source.entities.get("contrast") for source in same}) > 1:
            raise InputError(
                f"The contrasts {listing(sorted(map(str, contrasts)))} of one subject would be "
                "averaged. Give the maps of one, or add 'contrast' to the formula."
            )
    repeated = dict.fromkeys(design.subjects[k] for (k, _), same in alike.items() if len(same) > 1)
    notice = (
        f"Maps of one subject that the formula does not tell apart were averaged, for "
        f"{listing(repeated, 5)}. There are {len(design.subjects)} subjects."
    )
    return [Notice("maps_averaged", notice)] if repeated and not design.random else []


def fit_group_plan(plan: GroupPlan, progress: Progress = no_progress) -> GroupFit:
    """Read the plan's maps, compare them with each other, and fit any random terms."""
    design, notices = plan.design, [*plan.notices]
    effects, variances, space = read_values(plan, notices, progress)
    names, unit = [source.name for source in plan.sources], common_unit(plan.sources)
    with serial_blas():  # waking BLAS's threads costs ten times more than these small products
        inputs = agreement(effects, design.subject)
    notices += oddities(inputs, names, space.n_columns)
    notices += _partial_coverage(effects, plan.model.min_coverage)
    inputs.insert(0, "participant_id", design.labels)
    inputs.insert(1, "map", names)
    fit = replace(plan.fit_of(effects, variances, space, unit), inputs=inputs)
    # The fit keeps its variances, so it gets its notices in place of a copy with them.
    object.__setattr__(fit, "notices", (*notices, *fit_variances(fit, progress)))
    return fit


def _partial_coverage(effects: np.ndarray, least: float) -> list[Notice]:
    lacking = np.isnan(effects).sum(axis=0)
    partial = np.count_nonzero((lacking > 0) & (lacking < len(effects)))
    notice = (
        f"{partial:,} of {len(lacking):,} voxels lack data in some maps. Each is tested on the "
        f"subjects who have data, if they are at least {least:.0%} of every group compared."
    )
    return [Notice("partial_coverage", notice)] if partial else []
