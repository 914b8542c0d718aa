"""What a group's similarity analysis adds to the common tests.

That is the mean distances, the noise ceilings, tests between models, and searchlights' mean maps.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.analyses.rsa.analysis import RsaRecord, read_result, read_sphere_rdms
from glmfmri.analyses.rsa.compute import RsaResult, rdm_outputs
from glmfmri.analyses.rsa.options import BY_LAG, MEAN_DISTANCE, OFFERED, GroupRsaOptions
from glmfmri.analyses.rsa.task import FROM_A_TABLE
from glmfmri.engine.loading import SavedResult
from glmfmri.errors import InputError
from glmfmri.group.places.model import plan_model
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.scores import has_shared_space, within_mask
from glmfmri.group.places.statistics import fit_models, permuted
from glmfmri.group.places.step import PlacesPlan
from glmfmri.group.places.wording import lags_in
from glmfmri.inference.permutation import Permutable
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.public.arguments import checked
from glmfmri.results.arrays import read_arrays
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Map, Output
from glmfmri.results.saved import Saved
from glmfmri.similarity.compare import Comparer, noise_ceilings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CEILINGS = ("lower_ceiling", "upper_ceiling")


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
            yield Map(
                f"stat-{name.replace('_c', 'C')}_statmap", self.maps[name], sidecar, name=name
            )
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


def record_of(subject: Saved | RsaResult) -> RsaRecord:
    if isinstance(subject, Saved):
        return subject.record(RsaRecord)
    return subject.record


def mean_rdms(result: SavedResult) -> dict[str, pd.DataFrame]:
    """Each region's mean distances, from a group's saved result."""
    record, names = result.record, list(result.record.conditions)
    means = read_arrays(result.saved, f"{record.prefix}rdms.npz")["rdms"] if record.regions else ()
    return {k: pd.DataFrame(m, names, names) for k, m in zip(record.regions, means, strict=True)}


def pool_subjects(plan: PlacesPlan, common: GroupRsa, progress: Progress) -> dict[str, GroupRsa]:
    """The result for each hemisphere, or under "" for data that are not split.

    `common` has the tests of both hemispheres, which every analysis gets.
    """
    sides = dict.fromkeys(side for of_subject in plan.results.values() for side in of_subject)
    pools = {side: _Pool.of(plan, side) for side in sides}
    scores = _with_model(plan.used_values().sort_values("contrast", key=_as_met, kind="stable"))
    tests = _with_means(_with_model(common.tests), scores, ["region", "model", *lags_in(scores)])
    differences = _differences(plan, next(iter(pools.values())), progress)
    scores = scores.rename(columns={"effect": "score"})
    names = [name for name in scores["model"].unique() if name in next(iter(pools.values())).tested]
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
            scores=_of_side(scores, side)[
                ["participant_id", "region", "model", *lags_in(scores), "score"]
            ],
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


def _differences(plan: PlacesPlan, pool: "_Pool", progress: Progress) -> pd.DataFrame:
    """Test each model's scores less each other's, under the analysis's own group model.

    Slopes of a regression are in their own models' units, so they are not compared.
    """
    values, places = _with_model(plan.values), ["region", "model", "versus"]
    names = [name for name in pool.first.models if name in set(values["model"])]
    if len(names) < 2 or pool.first.options.compare == "regression" or plan.options.within:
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
        means = Permutable(
            values, np.ones((len(values), 1)), np.ones((1, 1)), "t", subjects=plan.units()
        )
        frame = pd.DataFrame(values)
        test = permuted(means, options, (frame.std() > 1e-12).to_numpy(), progress)
        p_fwe = test.tests["voxel"].p if test else np.full(values.shape[1], np.nan)
        for label, whole in ((name, frame.mean().to_numpy()), (f"{name} p_fwe", p_fwe)):
            for side, part in zip(spaces, np.split(whole, starts), strict=True):
                maps[side][label] = part
    return {k: (s, maps[k] | pools[k].sphere_ceilings(s)) for k, s in spaces.items()}


@dataclass(eq=False)
class _Pool:
    """One hemisphere's results by subject, joined by the names of their conditions."""

    sources: Mapping[str, RsaResult | Saved]
    results: Mapping[str, RsaResult]

    @classmethod
    def of(cls, plan: PlacesPlan, side: str) -> "_Pool":
        sources = {name: sides[side] for name, sides in plan.results.items() if side in sides}
        results = {
            name: read_result(source, has_shared_space(plan))
            if isinstance(source, Saved)
            else source
            for name, source in sources.items()
        }
        _require_alike(results)
        _require_same_models(results, sources)
        return cls(sources, results)

    def __post_init__(self) -> None:
        self.first, self.notices = next(iter(self.results.values())), list[str]()
        has_zero = self.first.options.distance == "crossnobis"
        self.tested = [MEAN_DISTANCE, *self.first.models] if has_zero else list(self.first.models)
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
        means = zip(regions, np.ma.masked_invalid(rdms).mean(axis=0).filled(np.nan), strict=True)
        return (
            {name: pd.DataFrame(mean, self.conditions, self.conditions) for name, mean in means},
            pd.DataFrame(ceilings, regions, list(CEILINGS), float),
        )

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
                names, count = result.conditions, len(result.conditions)
                numbers = np.full((count, count), np.nan)
                numbers[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
                rows = self.aligned(pd.DataFrame(np.fmin(numbers, numbers.T), names, names))
                rows, every = (
                    rows[self.pairs],
                    np.full((space.n_columns, len(self.pairs[0])), np.nan),
                )
                if (values := read(subject)) is not None:
                    has = np.isfinite(rows)
                    every[:, has] = _placed(values, result.space, space)[rows[has].astype(int)].T
                yield every

        return {} if read(next(iter(self.results))) is None else self.ceilings(distances)


def _placed(values: np.ndarray, own: Space, shared: Space) -> np.ndarray:
    """`values` (..., columns of `own`) at the columns of `shared`, with NaN for those it lacks."""
    columns = np.full(own.mask.size, -1)
    columns[own.voxels] = np.arange(own.n_columns)
    return np.where(columns[shared.voxels] < 0, np.nan, values[..., columns[shared.voxels]])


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
