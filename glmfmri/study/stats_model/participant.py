"""The Run node and the nodes within a subject, as part of a study's fit of one unit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import Design, DesignOptions, cells
from glmfmri.design.fmriprep import apply_strategy
from glmfmri.design.group.matrix import design_from_matrix
from glmfmri.design.stats_model.run import CONSTANT, RunVariables
from glmfmri.design.stats_model.transformations import idle_in_all
from glmfmri.design.stats_model.variables import INTERCEPT, has_intercept
from glmfmri.design.strategies import Strategy
from glmfmri.errors import DesignError, InputError, NotEstimableError, counted
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.across_runs import placement, why_not_estimable
from glmfmri.glm.estimate import Estimate
from glmfmri.glm.expressions import Weights
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.glm.group.hypothesis import make_hypothesis
from glmfmri.glm.meta import estimate_of, fixed_effects, require_estimable
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.io.regions import Regions
from glmfmri.io.tables import read_events
from glmfmri.notices import Notice
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps, contrast_stem
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import write_outputs
from glmfmri.runs.confounds import load_confounds
from glmfmri.runs.contrasts import Request, share_contrasts
from glmfmri.runs.extra_tables import find_extra_tables
from glmfmri.runs.plan import Plan
from glmfmri.study.stats_model import schema
from glmfmri.study.stats_model.graph import Graph, run_steps
from glmfmri.study.stats_model.metadata import Metadata
from glmfmri.study.stats_model.nodes import (
    Group,
    Result,
    contrasts_of,
    design_of,
    groups_of,
    idle_replaces,
    shared,
    unmet_filters,
)
from glmfmri.study.stats_model.schema import ENTITIES
from glmfmri.study.units import Unit
from glmfmri.thresholds.batch import Batch, Key
from glmfmri.thresholds.options import ThresholdTable

NODES_FILE = "nodes.json"
_NO_DRIFT = Notice(
    "no_drift",
    "The model has no HighPassFilterCutoffHz and no cosines in X, so slow drift is not removed. "
    'Add "Options": {"HighPassFilterCutoffHz": 0.008} to the Run node, or give --high-pass 128.',
)


def run_spec(contrast: schema.NodeContrast) -> Any:
    """A contrast of the Run node, in the names of a run's design."""
    names = tuple(CONSTANT if name == INTERCEPT else name for name in contrast.condition_list)
    return contrast.model_copy(update={"condition_list": names}).spec


def run_design(
    files: RunFiles, strategy: Strategy, node: schema.Node, timing: Any, options: DesignOptions
) -> Design:
    """One run's design, from the transformations and the X of the Run `node`."""
    strategy.check()
    if files.confounds is None and strategy.needs_table:
        raise InputError(f"{files.bold} has no confounds file, so its volumes cannot be censored.")
    events = files.events and read_events(files.events)
    tables = [files.confounds, *find_extra_tables(files.bold, strategy.extra_tables)]
    confounds = load_confounds([table for table in tables if table])
    censor = None if confounds is None else apply_strategy(confounds, strategy).censor
    variables = RunVariables(events, confounds, timing.frame_times, censor, options)
    for step in run_steps(node):
        variables.apply(step)
    contrasts = node.all_contrasts(node.model.x).values()
    tested = {name for contrast in contrasts for name in contrast.condition_list}
    design = variables.design(node.model.x, node.model.formula, tested)
    filters = design.drift_columns or cells.matching("cosine*", design.confound_columns)
    is_silent = not filters and not options.high_pass and options.drift == "cosine"
    return replace(design, notices=(*design.notices, _NO_DRIFT)) if is_silent else design


def run_variables(unit: Unit, graph: Graph) -> list[dict[str, str]]:
    """Each run's variables. The tables are read only if a node within subjects may need them."""
    plain = {*ENTITIES, "contrast", INTERCEPT}
    needs_tables = any(
        node.instructions
        or node.model.formula
        or not plain.issuperset([*node.group_by, *node.model.x])
        or not all(plain.issuperset(edge.filter) for edge in graph.into(node))
        for node in graph.within_subjects
    )
    metadata = Metadata(graph.dataset if needs_tables else None)
    return [metadata.of(run.entities) for run in unit.runs]


@dataclass(frozen=True)
class _Recipe:
    """How to compute a result from the fit and from the estimates of its `inputs`."""

    compute: Callable[[Fit, list[Estimate]], Contrast]
    weights: Weights
    inputs: Sequence[Result] = ()
    entities: dict[str, str] = field(default_factory=dict)
    """More of them for the file names."""
    averages: str | None = None
    """The Run node's contrast, if the result is just that, over the result's runs."""


class SubjectNodes:
    """Every model and contrast of one unit, checked before any voxel is read."""

    def __init__(self, unit: Unit, graph: Graph, plan: Plan, threshold: ThresholdTable) -> None:
        self.unit, self.graph, self.plan, self.threshold = unit, graph, plan, threshold
        self.notices: list[str] = []
        self.recipes: dict[Result, _Recipe] = {}
        self._variables = run_variables(unit, graph)
        self.request = self._request()
        self.gaps = [
            f"No run has an event of {name!r}, which X names. Check the spelling and the "
            "transformations."
            for name in plan.designs[0].absent
            if all(name in design.absent for design in plan.designs)
        ]
        """What the model asks for and this unit lacks."""
        self.gaps += idle_in_all([design.notices for design in plan.designs])
        self._plan_runs()
        for node in graph.within_subjects:
            groups = groups_of(node, graph, list(self.recipes), self.notices)
            self.gaps += [*unmet_filters(node, graph, list(self.recipes)), *idle_replaces(groups)]
            if not groups:
                self.gaps.append(f"No map reaches the node {node.name!r}.")
            for group in groups:
                self._plan_group(group)

    def _request(self) -> Request:
        model, designs = self.graph.root.model, self.plan.designs
        columns = [name for d in designs for name in (*d.task_columns, *d.confound_columns)]
        if has_intercept(model.x, model.formula):
            columns += [INTERCEPT]
        contrasts = self.graph.root.all_contrasts(dict.fromkeys(columns))
        specs = {name: run_spec(contrast) for name, contrast in contrasts.items()}
        return share_contrasts(specs, designs)

    def _result(self, node: str, name: str, weights: Weights, runs: Iterable[int]) -> Result:
        ordered = tuple(sorted(runs))
        entities = shared([self.unit.runs[k].entities for k in ordered])
        variables = shared([self._variables[k] for k in ordered])
        return Result(node, name, weights.kind, entities, ordered, variables)

    def _plan_runs(self) -> None:
        """Runs that GroupBy does not tell apart are combined by their precision."""
        node, groups = self.graph.root, dict[Any, list[int]]()
        for index, of_run in enumerate(self._variables):
            key = index if "run" in node.group_by else tuple(map(of_run.get, node.group_by))
            groups.setdefault(key, []).append(index)
        factored = [*map(FactoredDesign.of, self.plan.designs)]
        for name, weights in self.request.weights.items():
            for runs in groups.values():
                if why_not_estimable([factored[k] for k in runs], weights):
                    continue  # the fit's own notices name these runs
                recipe = _Recipe(partial(_of_runs, runs, weights), weights, averages=name)
                self.recipes[self._result(node.name, name, weights, runs)] = recipe

    def _plan_group(self, group: Group) -> None:
        inputs, matrix = design_of(group, self.notices)
        runs = [index for source in inputs for index in source.runs]
        if len(set(runs)) < len(runs):
            raise DesignError(
                f"{group.title} takes several maps of one run, whose errors are not independent. "
                "Add 'contrast' to its GroupBy, and compare conditions in the Run node."
            )
        is_meta = group.node.model.type == "meta"
        for name, weights in contrasts_of(group, matrix):
            try:
                compute = (_by_precision if is_meta else _by_least_squares)(group, matrix, weights)
            except (NotEstimableError, DesignError) as error:
                self.gaps.append(f"{group.title} has no {name!r}. {error}")
                continue
            is_mean = is_meta and list(matrix) == [INTERCEPT] and weights.matrix.tolist() == [[1]]
            of_runs = all(source.node == self.graph.root.name for source in inputs)
            averages = group.incoming if is_mean and of_runs and weights.kind == "t" else None
            result = self._result(group.node.name, name, weights, runs)
            self.recipes[result] = _Recipe(compute, weights, inputs, group.entities, averages)

    def write(self, out: Transaction, fit: Fit) -> list[str]:
        """Write what the fit has not, and nodes.json, which says where each result is."""
        needed = {source for recipe in self.recipes.values() for source in recipe.inputs}
        combined = file_labels([*self.request.weights, *self.request.unreadable])
        labels = file_labels(result.name for result in self.recipes)
        nodes = file_labels(node.name for node in self.graph.nodes)
        estimates: dict[Result, Estimate] = {}
        entries, space = [], self.plan.space
        # These combine runs' estimates, and have no residuals to make null maps from.
        unpermuted = {"permutations": 0, "tfce": False, "fwe": None, "conjunctions": ()}
        options = self.threshold.model_copy(update=unpermuted)
        atlas = Regions(atlas=options.atlas) or None
        batch = Batch(out, options, options.mask, has_both_hemispheres=False, atlas=atlas)
        for result, recipe in self.recipes.items():
            contrast = recipe.compute(fit, [estimates[source] for source in recipe.inputs])
            if result in needed:
                estimates[result] = _estimate(result, recipe, contrast, fit)
            if recipe.averages and set(result.runs) >= self._runs_with(recipe.averages):
                prefix, label = f"{self.unit.name}_", combined[recipe.averages]
            else:
                place = {**self.unit.runs[0].geometry, "node": nodes[result.node]}
                prefix = f"{spell({**result.entities, **place, **recipe.entities})}_"
                label = labels[result.name]
                runs = [index + 1 for index in result.runs]
                maps = contrast_maps(contrast, result.name, label, prefix, Runs=runs)
                write_outputs(out, space, maps)
                if recipe.inputs:
                    batch.add(Key(prefix, result.name), label, contrast)
            file = contrast_stem(prefix, label, "effect") + space.extension
            entries.append(result.described(file))
        batch.finish()
        if self.threshold.permutations and batch.records:
            text = "Maps that a node makes by comparing runs are thresholded by FDR, not permuted."
            self.notices.append(Notice("node_not_permuted", text))
        out.write_json(f"{self.unit.name}_{NODES_FILE}", {"Results": entries})
        return [*self.notices, *self.gaps]

    def _runs_with(self, name: str) -> set[int]:
        recipes = (r for r in self.recipes if r.node == self.graph.root.name and r.name == name)
        return {index for result in recipes for index in result.runs}


def _of_runs(runs: list[int], weights: Weights, fit: Fit, _: list[Estimate]) -> Contrast:
    return replace(fit, runs=tuple(fit.runs[index] for index in runs)).test(weights)


def _estimate(result: Result, recipe: _Recipe, contrast: Contrast, fit: Fit) -> Estimate:
    """A run's own estimate also knows how its variance's error is shared with other runs."""
    if recipe.inputs or len(result.runs) > 1:
        return estimate_of(contrast)
    run = fit.runs[result.runs[0]]
    return run.estimate(recipe.weights.matrix @ placement(recipe.weights, run))


def _by_precision(group: Group, matrix: pd.DataFrame, weights: Weights) -> Any:
    require_estimable(matrix, weights)
    return lambda fit, estimates: fixed_effects(estimates, matrix, weights, fit.space, fit.unit)


def _by_least_squares(group: Group, matrix: pd.DataFrame, weights: Weights) -> Any:
    """The group model, with each input in the place of a subject."""
    if len(matrix) <= np.linalg.matrix_rank(matrix):
        raise DesignError(
            f"Its {counted(len(matrix), 'map')} leave no degrees of freedom for the Type "
            "'glm'. Use 'meta' to combine runs."
        )
    design = design_from_matrix(matrix, [*map(str, range(len(matrix)))], group.node.model.text)
    hypothesis = make_hypothesis(weights, design, equal_variances=True)

    def compute(fit: Fit, estimates: list[Estimate]) -> Contrast:
        effects = np.vstack([estimate.effect for estimate in estimates])
        return GroupMaps(design, effects, None, fit.space, fit.unit).test(hypothesis)

    return compute
