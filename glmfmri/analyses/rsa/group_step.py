"""The group level of representational similarity: the common tests, with RSA's own extras.

Those are the mean distances, the noise ceilings, tests between models, and searchlights' mean maps.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy.spatial.distance import squareform

from glmfmri import hooks
from glmfmri.analyses.rsa import analysis
from glmfmri.analyses.rsa.analysis import RsaRecord, read_result, read_sphere_rdms
from glmfmri.analyses.rsa.compute import RsaResult, labelled, rdm_outputs
from glmfmri.analyses.rsa.options import BY_LAG, MEAN_DISTANCE, OFFERED, GroupRsaOptions
from glmfmri.design.group.design import MEAN
from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import OnPage
from glmfmri.errors import InputError
from glmfmri.group.places.model import plan_model
from glmfmri.group.places.record import ScoresRecord
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.scores import ScoreInputs, ScoresStep, has_shared_space, within_mask
from glmfmri.group.places.statistics import fit_models, permuted
from glmfmri.group.places.step import PlacesPlan
from glmfmri.group.places.wording import lags_in
from glmfmri.inference.permutation import Permutable
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.public.arguments import checked
from glmfmri.report.finding import Finding
from glmfmri.results.arrays import read_arrays
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Map, Output
from glmfmri.results.provenance import AS_SAVED, saved_values
from glmfmri.results.saved import Saved
from glmfmri.similarity.compare import Comparer, noise_ceilings
from glmfmri.similarity.options import RsaSettings
from glmfmri.similarity.task import FROM_A_TABLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from glmfmri.report.page import Section

CEILINGS = {f"{end}_ceiling": f"stat-{end}Ceiling_statmap" for end in ("lower", "upper")}
"""The names of the noise ceiling's bounds, with the stems of their maps."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupRsa(PlaceTests):
    """A group's distances and scores, with their tests and noise ceilings.

    `tests` has a row for each `model`, `test` and region, with the columns of `region_tests`.
    Beside those are the subjects' `mean` score, its `sd`, and the noise ceiling's two bounds. The
    model `distance` is the mean crossnobis distance.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    >>> patterns = np.random.default_rng(0).normal(size=(6, 12, 20))
    >>> group = gf.rsa_group([gf.rsa(data, table=trials, noise="none") for data in patterns])
    >>> group.rdms["all"].shape
    (4, 4)
    """

    stems: ClassVar[Mapping[str, str]] = {
        name: name for name in ("tests", "tested", "scores", "differences")
    }
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each participant_id, region and model, with its score."""
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    """As `tests`, for each model less the one that it is tested `versus`. These are two-sided, and
    are corrected over regions and pairs of models."""
    rdms: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Each region's mean distances."""
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """From searchlights: each model's mean score, `NAME p_fwe`, and the ceiling's bounds."""

    def list_outputs(self) -> Iterator[Output]:
        """The searchlight's maps, the tables, and the mean distances."""
        labels = file_labels(name for name in self.maps if f"{name} p_fwe" in self.maps)
        for name, label in labels.items():
            p_fwe, about = self.maps[f"{name} p_fwe"], f"The subjects' mean for {name}"
            yield Map(
                f"label-{label}_stat-mean_statmap",
                self.maps[name],
                {"Description": about},
                name=name,
                label="Mean distance" if name == MEAN_DISTANCE else name,
                shown=p_fwe <= self.alpha,
            )
            sidecar = {"Description": "One-sided family-wise p-value"}
            yield Map(f"label-{label}_stat-p_statmap", p_fwe, sidecar, name=f"{name} p_fwe")
        for name in (name for name in CEILINGS if name in self.maps):
            sidecar = {"Description": "A bound on the true model's mean score"}
            yield Map(CEILINGS[name], self.maps[name], sidecar, name=name)
        yield from super().list_outputs()
        yield from rdm_outputs(self.rdms) if self.rdms else ()

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw subjects' scores in the 6 best regions, or the one of the `maps` with that `name`.

        Without models it draws the mean distances. The options are those of
        `glmfmri.report.plot_map`.
        """
        if name is not None or options:
            return super().plot(name, **options)
        tests = self.tests[_is_of_model(self.tests)]
        if tests.empty:
            return hooks.plot("plot_rdms", self)
        regions = list(tests.sort_values(["p_fwe", "p"])["region"].unique()[:6])
        tests, models = tests.drop_duplicates(["region", "model"]), list(tests["model"].unique())
        return hooks.plot("plot_model_scores", self.scores, tests, regions, models, "Score")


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
        result = _as_result(saved, with_maps=False)
        scores = {MEAN_DISTANCE: result.regions[MEAN_DISTANCE], **result.scores}
        if result.by_lag is not None:
            curves = result.by_lag.set_index(["region", "lag"])
            scores |= {f"{name}{BY_LAG}": curve for name, curve in curves.items()}
        effects = {OFFERED + name: score.astype(float) for name, score in scores.items()}
        return {k: v.reset_index(name="effect").assign(contrast=k) for k, v in effects.items()}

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


def record_of(subject: Saved | RsaResult) -> RsaRecord:
    return subject.record(RsaRecord) if isinstance(subject, Saved) else subject.record


def _as_result(subject: Saved | RsaResult, with_maps: bool) -> RsaResult:
    return read_result(subject, with_maps) if isinstance(subject, Saved) else subject


def mean_rdms(result: SavedResult) -> dict[str, pd.DataFrame]:
    """Each region's mean distances, from a group's saved result."""
    record = result.record
    means = read_arrays(result.saved, f"{record.prefix}rdms.npz")["rdms"] if record.regions else ()
    return labelled(means, record.regions, record.conditions)


def pool_subjects(plan: PlacesPlan, common: GroupRsa, progress: Progress) -> dict[str, GroupRsa]:
    """The result for each hemisphere, or under "" for data that are not split.

    `common` has the tests of both hemispheres, which every analysis gets.
    """
    sides = dict.fromkeys(side for of_subject in plan.results.values() for side in of_subject)
    pools = {side: _Pool(plan, side) for side in sides}
    first = next(iter(pools.values())).first
    scores = _with_model(plan.used_values().sort_values("contrast", key=_as_met, kind="stable"))
    tests = _with_means(_with_model(common.tests), scores, ["region", "model", *lags_in(scores)])
    differences = _differences(plan, first, progress)
    scores = scores.rename(columns={"effect": "score"})
    shown = ["participant_id", "region", "model", *lags_in(scores), "score"]
    tested = [*first.models, *[MEAN_DISTANCE] * (first.options.distance == "crossnobis")]
    names = [name for name in scores["model"].unique() if name in tested]
    spheres = _sphere_maps(pools, names, plan, progress)
    groups = {}
    for side, pool in pools.items():
        rdms, ceilings = pool.in_regions(list(_of_side(scores, side)["region"].unique()))
        of_side = _of_side(tests, side).join(ceilings, on="region")
        of_side.loc[~_is_of_model(of_side), list(CEILINGS)] = np.nan
        space, maps = spheres.get(side, (common.space, {}))
        groups[side] = replace(
            common,
            tests=of_side,
            tested=None if common.tested is None else _of_side(common.tested, side),
            scores=_of_side(scores, side)[shown],
            differences=_of_side(differences, side),
            rdms=rdms,
            maps=maps,
            space=space,
            notices=(*common.notices, *pool.notices),
        )
    return groups


def _is_of_model(tests: pd.DataFrame) -> pd.Series:
    """Which rows test a model's score, and neither the mean distance nor a curve over lags."""
    return (tests["model"] != MEAN_DISTANCE) & ~tests["model"].astype(str).str.endswith(BY_LAG)


def _as_met(labels: pd.Series) -> pd.Series:
    return pd.Series(pd.factorize(labels)[0], labels.index)


def _of_side(table: pd.DataFrame, side: str) -> pd.DataFrame:
    return (table[table["hemi"] == side] if "hemi" in table else table).reset_index(drop=True)


def _with_model(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(model=[name.removeprefix(OFFERED) for name in table["contrast"]])


def _with_means(tests: pd.DataFrame, values: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Add the mean and the sd of the subjects' `values` that have each row's `keys`."""
    keys = [key for key in (*keys, "hemi") if key in tests]
    means = values.groupby(keys, dropna=False)["effect"].agg(mean="mean", sd="std")
    return tests.merge(means.reset_index(), "left", keys)


def _differences(plan: PlacesPlan, first: RsaResult, progress: Progress) -> pd.DataFrame:
    """Test each model's scores less each other's, under the analysis's own group model.

    Slopes of a regression are in their own models' units, so they are not compared.
    """
    values, places = _with_model(plan.values), ["region", "model", "versus"]
    names = [name for name in first.models if name in set(values["model"])]
    if len(names) < 2 or first.options.compare == "regression" or plan.options.within:
        return pd.DataFrame(columns=[*places, "subjects", "mean", "sd", "t", "p", "p_fwe"])
    keys = [column for column in values if column not in ("contrast", "model", "effect", "lag")]
    scores = values.set_index(["model", *keys])["effect"]
    pairs = {(a, b): scores[a] - scores[b] for a, b in combinations(names, 2)}
    rows = pd.concat(pairs, names=places[1:]).reset_index().assign(contrast="", row=1)
    options = plan.options.model_copy(update={"sided": "two", "beyond": None, "within_size": None})
    model = plan_model({"contrast": "difference"}, rows, plan.table, options, places)
    tests = fit_models([model], options, progress).tests
    return _with_means(tests, rows[rows["participant_id"].isin(plan.results)], places)


def _sphere_maps(
    pools: Mapping[str, "_Pool"], names: Sequence[str], plan: PlacesPlan, progress: Progress
) -> dict[str, tuple[Space, dict[str, np.ndarray]]]:
    """By hemisphere, the space and the maps of a searchlight. All spheres are one family."""
    spaces = {side: pool.shared_space(plan) for side, pool in pools.items() if pool.first.maps}
    if not spaces:
        return {}
    maps: dict[str, dict[str, np.ndarray]] = {side: {} for side in spaces}
    starts = np.cumsum([space.n_columns for space in spaces.values()])[:-1]
    above_zero = {"sided": "positive", "beyond": None, "within_size": None}
    flips = plan.options.permutations or GroupRsaOptions().permutations
    options = plan.options.model_copy(update=above_zero | {"permutations": flips})
    for name in names:
        values = np.hstack([pools[k].spheres(name, s, plan.results) for k, s in spaces.items()])
        frame, ones = pd.DataFrame(values), np.ones((len(values), 1))
        means = Permutable(values, ones, np.ones((1, 1)), "t", subjects=plan.units())
        test = permuted(means, options, (frame.std() > 1e-12).to_numpy(), progress)
        p_fwe = test.tests["voxel"].p if test else np.full(values.shape[1], np.nan)
        for label, whole in ((name, frame.mean().to_numpy()), (f"{name} p_fwe", p_fwe)):
            for side, part in zip(spaces, np.split(whole, starts), strict=True):
                maps[side][label] = part
    return {k: (s, maps[k] | pools[k].sphere_ceilings(s)) for k, s in spaces.items()}


class _Pool:
    """One hemisphere's results by subject, joined by the names of their conditions."""

    def __init__(self, plan: PlacesPlan, side: str) -> None:
        self.sources = {name: sides[side] for name, sides in plan.results.items() if side in sides}
        self.results = {k: _as_result(v, has_shared_space(plan)) for k, v in self.sources.items()}
        _require_alike(self.results)
        _require_same_models(self.results, self.sources)
        self.first, self.notices = next(iter(self.results.values())), list[str]()
        named = [result.conditions for result in self.results.values()]
        self.conditions = list(dict.fromkeys(name for of_subject in named for name in of_subject))
        self.pairs = np.triu_indices(len(self.conditions), 1)
        if any(len(of_subject) < len(self.conditions) for of_subject in named):
            text = "Some subjects lack conditions. Their scores rest on the pairs that they have."
            self.notices.append(Notice("conditions_differ", text))

    def aligned(self, matrix: pd.DataFrame) -> np.ndarray:
        """A subject's matrix over the group's conditions, with NaN for those that they lack."""
        return matrix.reindex(index=self.conditions, columns=self.conditions).to_numpy(float)

    def in_regions(self, regions: list[str]) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
        """Each region's mean distances, and a table with each region's `CEILINGS`."""
        rdms = [
            np.array([self.aligned(result.rdms.get(name, pd.DataFrame())) for name in regions])
            for result in self.results.values()
        ]
        ceilings = self.ceilings(lambda: (rdm[:, *self.pairs] for rdm in rdms))
        means = np.ma.masked_invalid(rdms).mean(axis=0).filled(np.nan)
        table = pd.DataFrame(ceilings, regions, list(CEILINGS), float)
        return labelled(means, regions, self.conditions), table

    def ceilings(self, distances: Callable[[], Iterator[np.ndarray]]) -> dict[str, np.ndarray]:
        """`distances` gives each subject's (places, the group's pairs of conditions)."""
        if self.first.options.compare == "regression":
            return {}

        def subjects() -> Iterator[tuple[Comparer, np.ndarray]]:
            for result, of_subject in zip(self.results.values(), distances(), strict=True):
                used = np.isfinite(of_subject).any(axis=0)
                for model in result.models.values():
                    used &= np.isfinite(self.aligned(model)[self.pairs])
                if used.sum() > 2:
                    yield Comparer(self.first.options.compare, used), of_subject

        return dict(zip(CEILINGS, noise_ceilings(subjects), strict=True)) if any(subjects()) else {}

    def shared_space(self, plan: PlacesPlan) -> Space:
        """The centres in the mask at which more than half of the subjects have a sphere."""
        spaces, layout = [r.space for r in self.results.values()], self.first.space.layout
        if layout is None or not all(layout.matches(space.layout) for space in spaces):
            raise InputError(
                "The subjects' searchlights are on different grids. Estimate the patterns in one "
                "template's space, or analyse regions without a searchlight."
            )
        counts = np.sum([space.mask for space in spaces], axis=0)
        return within_mask(replace(self.first.space, mask=2 * counts > len(spaces)), plan)

    def spheres(self, name: str, space: Space, subjects: Iterable[str]) -> np.ndarray:
        """(subjects, centres of `space`): the map `name`, with NaN where a subject lacks it."""
        rows = {k: _placed(r.maps[name], r.space, space) for k, r in self.results.items()}
        return np.array([rows.get(k, np.full(space.n_columns, np.nan)) for k in subjects])

    def sphere_ceilings(self, space: Space) -> dict[str, np.ndarray]:
        """The `CEILINGS` at the centres of `space`, if the spheres' distances were kept."""

        def read(subject: str) -> np.ndarray | None:
            source, result = self.sources[subject], self.results[subject]
            if isinstance(source, Saved):
                return read_sphere_rdms(source, result.space)
            return result.sphere_rdms

        def distances() -> Iterator[np.ndarray]:
            for subject, result in self.results.items():
                # The number of each of the group's pairs among this subject's own.
                names = result.conditions
                numbers = squareform(np.arange(math.comb(len(names), 2)))
                rows = self.aligned(pd.DataFrame(numbers, names, names))[self.pairs]
                every, has = np.full((space.n_columns, len(rows)), np.nan), np.isfinite(rows)
                if (values := read(subject)) is not None:
                    every[:, has] = _placed(values, result.space, space)[rows[has].astype(int)].T
                yield every

        return {} if read(next(iter(self.results))) is None else self.ceilings(distances)


def _placed(values: np.ndarray, own: Space, shared: Space) -> np.ndarray:
    """`values` (..., columns of `own`) at the columns of `shared`, with NaN for those it lacks."""
    columns = pd.Index(own.voxels).get_indexer(shared.voxels)
    return np.where(columns < 0, np.nan, values[..., columns])


def _require_alike(results: Mapping[str, RsaResult]) -> None:
    def settings(result: RsaResult) -> dict[str, Any]:
        options = result.options
        chosen = {key: getattr(options, key) for key in ("distance", "compare", "searchlight")}
        chosen["lags"] = result.by_lag is not None
        return chosen | {"noise": options.chosen_noise, "models": sorted(result.models)}

    (first, usual), *others = ((name, settings(result)) for name, result in results.items())
    for name, chosen in others:
        for key in (key for key in usual if chosen[key] != usual[key]):
            raise InputError(
                f"Subject {name} has {key} = {chosen[key]!r}, and subject {first} {usual[key]!r}. "
                "Analyse all subjects with the same options."
            )


def _require_same_models(
    results: Mapping[str, RsaResult], sources: Mapping[str, RsaResult | Saved]
) -> None:
    """Only a model from one events column, such as of ratings, may be each subject's own."""
    first, *others = results
    for name, (model, usual) in product(others, results[first].models.items()):
        own = results[name].models[model].reindex_like(usual)
        if not ((own - usual).abs() > 1e-5 * usual.abs().max().max()).any(axis=None):
            continue
        meaning, *unlike = {record_of(sources[key]).models[model] for key in (first, name)}
        if unlike or meaning.startswith(FROM_A_TABLE):
            raise InputError(
                f"The model {model!r} differs between subjects {first} and {name}. Analyse all "
                "with the same model. If each is meant to have their own, test their scores with "
                f"gf.fit_group([result.scores[{model!r}].to_numpy() for result in results])."
            )


STEP = GroupRsaStep()
rsa_group = function_of(STEP, "rsa_group")
