"""The group level of representational similarity: the common tests, with RSA's own extras."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from glmfmri.analyses.rsa import analysis
from glmfmri.analyses.rsa.analysis import read_result
from glmfmri.analyses.rsa.compute import RsaResult
from glmfmri.analyses.rsa.group import GroupRsa, mean_rdms, pool_subjects, record_of
from glmfmri.analyses.rsa.options import (
    BY_LAG,
    MEAN_DISTANCE,
    OFFERED,
    GroupRsaOptions,
    RsaSettings,
)
from glmfmri.design.group.design import MEAN
from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import OnPage
from glmfmri.group.places.record import ScoresRecord
from glmfmri.group.places.scores import ScoreInputs, ScoresStep
from glmfmri.group.places.step import PlacesPlan
from glmfmri.parallel import Progress, no_progress
from glmfmri.report.finding import Finding
from glmfmri.results.outputs import Map
from glmfmri.results.provenance import AS_SAVED, saved_values
from glmfmri.results.saved import Saved

if TYPE_CHECKING:
    from glmfmri.report.page import Section


@dataclass(frozen=True)
class RsaGroupInputs(ScoreInputs):
    """Test subjects' distances and models' scores as a group, with noise ceilings.

    `results` are those of `rsa`, or its output folders, in a list or in a dict by subject.
    Conditions, regions and models are joined by name. `table` and `formula` are as in `fit_group`;
    with a table, give a dict, or folders whose paths have the subjects' labels.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    >>> patterns = np.random.default_rng(0).normal(size=(6, 12, 20))
    >>> results = [gf.rsa(data, table=trials, noise="none") for data in patterns]
    >>> people = {"participant_id": [*"uvwxyz"], "group": ["patient", "control"] * 3}
    >>> group = gf.rsa_group(dict(zip("uvwxyz", results)), people, "group", contrasts="group")
    >>> group.tests[["model", "test", "subjects"]].values.tolist()
    [['distance', 'group', 6]]
    """


class GroupRsaRecord(ScoresRecord):
    options: Annotated[RsaSettings, AS_SAVED] = Field(default_factory=RsaSettings)
    conditions: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    maps: dict[str, str] = Field(default_factory=dict)
    """For each map of the searchlight, its file's name without the extension."""
    models: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_early_folder(cls, given: Any) -> Any:
        """Early folders had one-sided tests of the mean alone, and their own names for fields."""
        if "subjects_methods" not in given:
            return given
        analysis = {"sided": "positive", **given["test"]}
        return given | {"analysis": analysis, "definition": given["subjects_methods"]}


class _Keywords(NamedTuple):
    test: GroupRsaOptions


@dataclass(frozen=True, eq=False)
class _OneSide(PlacesPlan):
    """Both hemispheres are tested as one family, and each is written by a job of its own."""

    both: dict[str, GroupRsa] = field(default_factory=dict)
    """Each hemisphere's result, once either job has computed them. The jobs share this dict."""


class GroupRsaStep(ScoresStep):
    title = "Group similarity"
    inputs, keywords, options = RsaGroupInputs, _Keywords, GroupRsaOptions
    result, record = GroupRsa, GroupRsaRecord
    of_step = folder = "rsa"
    permutations = GroupRsaOptions.model_fields["permutations"].default

    def read(self, saved: RsaResult | Saved) -> Mapping[str, pd.DataFrame]:
        result = read_result(saved, with_maps=False) if isinstance(saved, Saved) else saved
        scores = {MEAN_DISTANCE: result.regions[MEAN_DISTANCE], **result.scores}
        if result.by_lag is not None:
            curves = result.by_lag.set_index(["region", "lag"])
            scores |= {f"{name}{BY_LAG}": curve for name, curve in curves.items()}
        return {
            OFFERED + name: score.astype(float)
            .reset_index(name="effect")
            .assign(contrast=OFFERED + name)
            for name, score in scores.items()
        }

    def sources(self, members: Sequence[SubjectMap]) -> list[tuple[Saved, str]]:
        jobs = dict.fromkeys(member.saved for member in members)
        return [(saved, name) for saved in jobs for name in saved.files]

    def described(self, plan: PlacesPlan, jobs: Sequence[RsaResult | Saved]) -> PlacesPlan:
        """A correlation distance is about 1 without signal, so a test against 0 means nothing."""
        first, models = record_of(jobs[0]), plan.models
        if first.options.distance != "crossnobis":
            untested = OFFERED + MEAN_DISTANCE, OFFERED + MEAN_DISTANCE + BY_LAG
            models = [model for model in models if model.name not in untested]
        return replace(plan, models=models, definition=" ".join(analysis.STEP.sentences(first)))

    def jobs(self, cohort: Cohort) -> Iterator[CohortJob[PlacesPlan]]:
        for job in super().jobs(cohort):
            of_sides = {s: r for sides in job.plan.results.values() for s, r in sides.items() if s}
            both: dict[str, GroupRsa] = {}
            for saved in of_sides.values():
                scope = {key: label for key, label in saved.entities.items() if key != "sub"}
                plan = _OneSide(**vars(replace(job.plan, scope=scope)), both=both)
                yield replace(job, plan=plan, entities=scope)
            if not of_sides:
                yield job

    def prefix(self, plan: PlacesPlan) -> str:
        return f"{super().prefix(plan)}desc-rsa_" if plan.scope else ""

    def compute(self, plan: PlacesPlan, progress: Progress = no_progress) -> GroupRsa:
        if not plan.results:
            return super().compute(plan, progress)
        both = plan.both if isinstance(plan, _OneSide) else {}
        if not both:
            both |= pool_subjects(plan, super().compute(plan, progress), progress)
        return replace(both[plan.scope.get("hemi", "")], prefix=self.prefix(plan))

    def recorded(self, plan: PlacesPlan, result: GroupRsa) -> dict[str, Any]:
        fields = super().recorded(plan, result)
        if not plan.results:
            return fields
        first = record_of(next(job for sides in plan.results.values() for job in sides.values()))
        maps = (output for output in result.list_outputs() if isinstance(output, Map))
        return fields | {
            "options": RsaSettings(**saved_values(first.options)),
            "conditions": list(next(iter(result.rdms.values())).index),
            "regions": list(result.rdms),
            "maps": {output.name: result.prefix + output.stem for output in maps},
            "models": list(first.models),
        }

    def load(self, saved: SavedResult, **known: Any) -> GroupRsa:
        record = saved.record
        maps = {name: saved.saved.values(stem, saved.space) for name, stem in record.maps.items()}
        return super().load(saved, rdms=mean_rdms(saved), maps=maps)

    def tests_of(self, result: Result) -> pd.DataFrame:
        tests = super().tests_of(result)
        if len(tests) and tests["test"].isna().all():  # early folders have only tests of the mean
            return tests.assign(contrast=OFFERED + tests["model"], test=MEAN, effect=tests["mean"])
        return tests

    def extra_sections(self, result: SavedResult, place: OnPage) -> "Iterable[Section]":
        from glmfmri.analyses.rsa.report import group_sections

        return group_sections(result, self.tests_of(result), place)

    def hypotheses(self, saved: Saved) -> Iterator[Finding]:
        yield from super().hypotheses(saved)
        record = saved.record(GroupRsaRecord)
        row = Finding("", "", "", None, len(record.subjects), f"Family-wise p ≤ {record.alpha:g}")
        table = GroupRsa.table_of(SavedResult(saved), "differences")
        if table is not None and "p_fwe" in table:
            between = row._replace(tested="the differences between the models' scores")
            yield between.at_places("Regions", table["p_fwe"] <= record.alpha, "comparison")
        for name in (name for name in record.maps if f"{name} p_fwe" in record.maps):
            stem, title = record.maps[f"{name} p_fwe"], f"Searchlight: {name}"
            p = saved.values(stem, saved.space_of(saved.image_name(stem)))
            passes = p <= np.float32(record.alpha)
            yield row._replace(tested=title).at_places(title, passes, "sphere")

    def sentences(self, record: GroupRsaRecord) -> Iterator[str]:
        """The sentences on what a group's similarity analysis adds to the common tests."""
        if record.maps:
            yield (
                "Each searchlight's mean was tested one-sided against 0, and corrected over its "
                "spheres by the maximum statistic of sign flips."
            )
        if record.models and record.options.compare != "regression":
            yield (
                "The noise ceiling's bounds were the mean scores of the other subjects' and of all "
                "subjects' average distances (Nili et al., 2014)."
            )
            if len(record.models) > 1:
                yield (
                    "Models were compared by two-sided tests of the differences of their scores, "
                    "corrected in the same way over regions and pairs of models."
                )


STEP = GroupRsaStep()
rsa_group = function_of(STEP, "rsa_group")
