"""From subjects' maps and a table to a group fit."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from glmfmri.analyses.group.options import GroupModel
from glmfmri.analyses.group.sources import Source, check_kinds, list_sources
from glmfmri.analyses.group.table import join, load_table, paths_in
from glmfmri.analyses.group.values import common_unit, find_variances, read_values
from glmfmri.design.group.design import GroupDesign, build_group_design
from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import InputError, OptionError, listing, warn_of
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.glm.group.agreement import agreement, oddities
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.inference.permutation import Permutable
from glmfmri.parallel import serial_blas


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupFit(GroupMaps):
    """A fitted group model. Call `.contrast("mean")` or `.contrast("patient - control")`."""

    inputs: pd.DataFrame
    """A row per map: its subject and name, and its coverage, correlation and scale."""

    def permutable(self, spec: ContrastSpec | Hypothesis) -> Permutable:
        """The contrast as a model of the subjects' summaries, for permutation tests.

        Its statistic is the contrast's own, except under mixed effects and for several differences
        within subjects, where it is the unweighted least-squares statistic.
        """
        hypothesis = spec if isinstance(spec, Hypothesis) else self.hypothesis(spec)
        measures, blocks = hypothesis.measures, self.design.blocks
        with serial_blas():
            data = hypothesis.summarise(self.effects)
        data[..., ~self.covered(hypothesis, np.isfinite(data[0]))] = np.nan
        return Permutable(
            data.reshape(-1, data.shape[2]),
            np.kron(np.eye(measures), hypothesis.basis),
            np.kron(np.eye(measures), hypothesis.rows),
            hypothesis.weights.kind,
            np.tile(hypothesis.groups, measures) if hypothesis.groups.any() else None,
            None if blocks is None else np.tile(blocks[hypothesis.subjects], measures),
            np.tile(hypothesis.subjects, measures),
            hypothesis.weights.text,
        )


@dataclass(frozen=True)
class GroupPlan:
    """Maps that are joined to their table and have a design, but have not been read."""

    sources: tuple[Source, ...]
    variances: tuple[Source, ...] | None
    table: Any
    mask: Any
    """The table and the mask are as the user gave them."""
    design: GroupDesign
    model: GroupModel
    notices: tuple[str, ...]


def plan_group(
    maps: Any, table: Any, model: GroupModel, variances: Any = None, mask: Any = None
) -> GroupPlan:
    formula, frame = parse_formula(model.formula), None if table is None else load_table(table)
    sources = [] if maps is None else list_sources(maps)
    sources = sources or list_sources(paths_in(pd.DataFrame() if frame is None else frame))
    if variances is not None and model.method != "mixed":
        raise OptionError("Only mixed effects use variances. Set the method to 'mixed'.")
    of_kinds, joined = check_kinds(sources, formula.columns), join(sources, frame, model.in_order)
    known = [str(name).casefold() for name in joined.table.columns]
    wanted = [*formula.columns, *filter(None, [model.blocks])]
    if frame is None and (unknown := [name for name in wanted if name.casefold() not in known]):
        raise InputError(f"The model names {listing(unknown)}, so it needs a table. Give one.")
    design = build_group_design(joined.table, joined.subjects, formula, model.blocks)
    used = [sources[index] for index in design.kept]
    common_unit(used)
    notices = (*of_kinds, *joined.notices, *design.notices, *_averaged(design, used))
    within = tuple(find_variances(sources, variances)) if model.method == "mixed" else None
    return GroupPlan(tuple(sources), within, table, mask, design, model, notices)


def _averaged(design: GroupDesign, sources: list[Source]) -> list[str]:
    """The notice of maps that the formula does not tell apart."""
    alike: dict[tuple[int, bytes], list[Source]] = {}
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
    return [notice] if repeated else []


def fit_group_plan(plan: GroupPlan) -> GroupFit:
    design, model = plan.design, plan.model
    values = read_values(plan.sources, plan.variances, design.kept, plan.mask, model)
    names = [plan.sources[index].name for index in design.kept]
    with serial_blas():  # waking BLAS's threads costs ten times more than these small products
        inputs = agreement(values.effects, design.subject)
    notices = (*plan.notices, *values.notices, *oddities(inputs, names, values.space.n_columns))
    inputs.insert(0, "participant_id", [design.subjects[index] for index in design.subject])
    inputs.insert(1, "map", names)
    return GroupFit(
        design,
        values.effects,
        values.variances,
        values.space,
        values.unit,
        model.equal_variances,
        model.min_coverage,
        (*notices, *_partial_coverage(values.effects, model.min_coverage)),
        inputs=inputs,
    )


def _partial_coverage(effects: np.ndarray, least: float) -> list[str]:
    lacking = np.isnan(effects).sum(axis=0)
    partial = np.count_nonzero((lacking > 0) & (lacking < len(effects)))
    notice = (
        f"{partial:,} of {len(lacking):,} voxels lack data in some maps. Each is tested on the "
        f"subjects who have data, if they are at least {least:.0%} of every group compared."
    )
    return [notice] if partial else []


def fit_group(
    contrasts_or_maps: Any = None,
    table: Any = None,
    formula: str = "1",
    *,
    method: Literal["ols", "mixed"] = "ols",
    variances: Any = None,
    mask: Any = None,
    **options: Any,
) -> GroupFit:
    """Model subjects' effects; then call `.contrast("mean")` or `.contrast("patient - control")`.

    The maps are a list of contrasts, paths, images or arrays, a dict of those by subject, one 4-D
    image or a (maps, columns) array; or None if the table has a column of paths. `table` is a path
    or DataFrame, and `formula` names its columns. `variances` are for mixed effects, where they are
    not found beside the maps. `GroupModel` describes the other `options`. Whatever was decided or
    left out is raised as a `GlmfmriWarning` and kept in `.notices`.
    """
    model = GroupModel(formula=formula, method=method, **options)
    fit = fit_group_plan(plan_group(contrasts_or_maps, table, model, variances, mask))
    warn_of(fit.notices)
    return fit
