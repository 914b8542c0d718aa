"""The model of a BIDS Stats Model, whose nodes make the designs, contrasts and group models."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from glmfmri.design.strategies import Strategy
from glmfmri.engine.cohort import Cohort, CohortJob
from glmfmri.errors import GlmfmriError, OptionError, listing
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.entities import spell
from glmfmri.runs.contrasts import Request
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan
from glmfmri.runs.run import OpenRun, open_each
from glmfmri.study.model import StudyModel
from glmfmri.study.stats_model.checks import rehearse_group
from glmfmri.study.stats_model.dataset import dataset_jobs
from glmfmri.study.stats_model.graph import Graph, graph_notices
from glmfmri.study.stats_model.participant import SubjectNodes, run_design, run_variables
from glmfmri.study.tables import Given
from glmfmri.study.units import Unit

OPEN_OPTIONS = {
    "model": (
        *("smooth", "noise", "scale", "onset_shift"),
        *("high_pass", "drift", "polynomial_degree"),
        *("select_events", "ignore_columns", "missing_values", "missing_duration"),
        *("allow_overlap", "stopped_early"),
    ),
    "confounds": (
        *(name for name in Strategy.model_fields if name.startswith("censor_")),
        "extra_tables",
    ),
}
"""The options that a stats model leaves open. Its X and contrasts take the place of the others."""


@dataclass(frozen=True)
class GraphModel(StudyModel):
    """A study's model from a BIDS Stats Model. Its tables hold only what the nodes leave open."""

    graph: Graph = field(kw_only=True)
    named: Sequence[str] = ()
    """The labels of the subjects that Input names, if it names any."""
    everyone: Sequence[str] = ()
    """The labels of the subjects that the Dataset nodes will see, once the dataset is known."""
    rehearsed: dict[Any, list[str]] = field(default_factory=dict, compare=False)
    """The faults of the Dataset nodes, for each set of results that has been tried on them."""

    @property
    def notices(self) -> Sequence[str]:
        return list(graph_notices(self.graph))

    def updated(self, given: Given) -> Self:
        """Flags may not change what the graph says."""
        for table, options in given.items():
            if table in ("input", "threshold", "group"):
                closed = [key for key in options if key in ("pool_sessions", "pool_tasks")]
            else:
                closed = [key for key in options if key not in OPEN_OPTIONS.get(table, ())]
            if closed:
                name = closed[0] if table in ("input", *OPEN_OPTIONS) else table.removesuffix("s")
                raise OptionError(
                    f"--{name.replace('_', '-')} cannot go with a BIDS Stats Model, whose nodes "
                    "decide that. Change the model file."
                )
        return super().updated(given)

    def given(self) -> list[tuple[str, str]]:
        """A file that names no filter is silent, so a flag may have set one."""
        silent = [] if self.model.high_pass else [("model", "high_pass")]
        return [option for option in super().given() if option not in silent]

    def settings_of(self, step: str) -> dict[str, dict[str, Any]]:
        return super().settings_of(step) | {"graph": self.graph.participant_part()}

    def subjects(self, labels: Iterable[str]) -> list[str]:
        """Those that are asked for, who must be among those of Input; or else those."""
        asked = super().subjects(labels)
        if self.named and (others := [label for label in asked if label not in self.named]):
            raise OptionError(
                f"The model's Input leaves out the subject {listing(others)}. Choose from "
                f"{listing(self.named)}."
            )
        return asked or list(self.named)

    def in_dataset(self, layout: BidsLayout, units: Sequence[Unit]) -> Self:
        tasks = dict.fromkeys(unit.entities["task"] for unit in units)
        nodes = self.graph.nodes[1:] if "run" in self.graph.root.group_by else self.graph.nodes
        pooling = [node.name for node in nodes if "task" not in node.group_by]
        if len(tasks) > 1 and pooling:
            raise OptionError(
                f"The nodes {listing(pooling)} would mix the tasks {listing(tasks)}, which is not "
                "supported. Add 'task' to their GroupBy, or choose one task under Input or by "
                "--task."
            )
        graph = replace(self.graph, dataset=layout.raw.root.absolute())
        return replace(self, graph=graph, everyone=self.named or layout.subjects(), rehearsed={})

    def depends_on(self, unit: Unit) -> dict[str, dict[str, Any]]:
        """The nodes within subjects, and each run's variables. Other subjects play no part."""
        topics = {"graph": self.graph.participant_part()}
        with suppress(GlmfmriError):  # the step itself will say what is wrong
            for run, variables in zip(unit.runs, run_variables(unit, self.graph), strict=True):
                topics[spell(run.entities)] = {"variables": variables}
        return topics

    def open_runs(self, unit: Unit, model: Model) -> list[OpenRun | str]:
        """Each run with the Run node's design, or the reason why it has none."""
        builders = [partial(run_design, run, self.confounds, self.graph.root) for run in unit.runs]
        runs = [replace(self.run_of(files), strategy=self.confounds) for files in unit.runs]
        opened = open_each(runs, self.model, builders)
        return [run if isinstance(run, OpenRun) else str(run) for run in opened]

    def request(self, unit: Unit, plan: Plan) -> Request:
        nodes = SubjectNodes(unit, self.graph, plan, self.options("threshold"))
        results = "ses" in unit.entities, *((result.node, result.name) for result in nodes.recipes)
        if not nodes.gaps and results not in self.rehearsed:
            self.rehearsed[results] = rehearse_group(nodes, self.everyone)
        gaps = nodes.gaps or self.rehearsed[results]
        return replace(nodes.request, write_more=nodes.write, gaps=gaps)

    def group_jobs(self, cohort: Cohort, only: str | None) -> Iterator[tuple[str, CohortJob]]:
        yield from super().group_jobs(cohort, "quality")
        if only is None:
            yield from (("group", job) for job in dataset_jobs(cohort, self.graph))
