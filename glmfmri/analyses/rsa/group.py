"""Subjects' distances and scores as a group: tests, comparisons of models and noise ceilings."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmfmri import display
from glmfmri.analyses.rsa.options import MEAN_DISTANCE, GroupRsaOptions
from glmfmri.analyses.rsa.result import RsaResult, map_of
from glmfmri.analyses.rsa.stored import read_result, read_sphere_rdms
from glmfmri.errors import InputError, counted, listing
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.public.arguments import checked
from glmfmri.results.saved import Saved, find_manifest, read_manifest
from glmfmri.saving import Savable
from glmfmri.similarity.compare import Comparer, noise_ceilings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CEILINGS = ("lower_ceiling", "upper_ceiling")


@dataclass(frozen=True, eq=False, repr=False)
class GroupRsa(Savable):
    """A group's distances and scores, with their tests and noise ceilings."""

    scores: pd.DataFrame
    """A row for each participant_id, region and model, with its score."""
    tests: pd.DataFrame
    """For each region and model: subjects, mean, sd, t, the one-sided p, p_fwe over regions, and
    the noise ceiling's two bounds. The model `distance` is the mean crossnobis distance."""
    differences: pd.DataFrame
    """For each region, model and the model that it is tested `versus`: the same, but two-sided, and
    corrected over regions and pairs of models."""
    rdms: dict[str, pd.DataFrame]
    """Each region's mean distances."""
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """From searchlights: each model's mean score, `NAME p_fwe`, and the ceiling's bounds."""
    space: Space | None = None
    notices: tuple[str, ...] = ()

    @checked
    def image(self, name: str = MEAN_DISTANCE) -> Any:
        """The image of one of the `maps`."""
        view = self._map_view(name)
        return view.space.to_image(view.values)

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw subjects' scores in the 6 best regions, or the one of the `maps` with that `name`.

        Without models it draws the mean distances. The options are those of
        `glmfmri.report.plot_map`.
        """
        if name is not None:
            return display.plot("plot_map", self._map_view(name), **options)
        display.refuse_map_options(options, MEAN_DISTANCE)
        tests = self.tests[self.tests["model"] != MEAN_DISTANCE]
        if tests.empty:
            return display.plot("plot_rdms", self)
        regions = list(tests.sort_values(["p_fwe", "p"])["region"].unique()[:6])
        models = list(tests["model"].unique())
        return display.plot("plot_model_scores", self.scores, tests, regions, models, "Score")

    def _map_view(self, name: str = MEAN_DISTANCE) -> display.MapView:
        return map_of(self.maps, name, self.space)

    def _repr_html_(self) -> str:
        facts = {
            "Subjects": self.scores["participant_id"].nunique(),
            "Searchlight maps": listing(self.maps) or None,
        }
        best = self.tests.sort_values(["p_fwe", "p"])
        return display.Card("Group similarity", facts, best, self.notices).html()

    def __repr__(self) -> str:
        subjects = counted(self.scores["participant_id"].nunique(), "subject")
        return f"<GroupRsa: {subjects}, {counted(len(self.rdms), 'region')}; see .tests>"


class RsaSubject(NamedTuple):
    result: RsaResult
    sphere_rdms: Callable[[], np.ndarray | None]

    @classmethod
    def of(cls, source: RsaResult | Saved, with_maps: bool = True) -> "RsaSubject":
        if isinstance(source, RsaResult):
            return cls(source, lambda: source.sphere_rdms)
        result = read_result(source, with_maps)
        return cls(result, partial(read_sphere_rdms, source, result.space))


def open_results(sources: Mapping[str, Any]) -> dict[str, Any]:
    """Each subject's `RsaResult` or saved job."""
    opened = {k: s if isinstance(s, RsaResult) else _find(s) for k, s in sources.items()}
    distinct = {s.manifest.resolve() if isinstance(s, Saved) else s for s in opened.values()}
    if len(distinct) < max(len(opened), 2):
        raise InputError("A group needs at least two subjects' results. Give each once.")
    return opened


def _find(source: Any) -> Saved:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A {type(source).__name__} is no result of rsa. Give one, or its folder.")
    path = Path(source).expanduser()
    manifests = sorted(path.glob("glmfmri-*rsa.json"))
    found = [find_manifest(path)] if path.is_file() else [*map(read_manifest, manifests)]
    if len(found) != 1 or found[0].step != "rsa":
        raise InputError(
            f"{path} does not hold exactly one subject's similarity analysis. Give the output "
            "folder of glmfmri rsa, or the file in it that ends in scores.tsv."
        )
    return found[0]


def pool_subjects(
    members: Mapping[str, RsaSubject],
    options: GroupRsaOptions,
    families: int = 1,
    progress: Progress = no_progress,
) -> GroupRsa:
    """The error rate is split between `families`, as between two hemispheres' files."""
    results = {name: member.result for name, member in members.items()}
    _require_alike(results)
    pool = _Pool(list(members.values()), options, families, progress)
    regions = list(dict.fromkeys(name for each in results.values() for name in each.rdms))
    tables = [each.scores.join(each.regions[MEAN_DISTANCE]) for each in results.values()]
    scores = {
        name: np.array([table[name].reindex(regions) for table in tables])
        for name in (MEAN_DISTANCE, *pool.models)
    }
    rdms = [pool.square(each.rdms, regions) for each in results.values()]
    ceilings = pool.ceilings(lambda: (rdm[:, *pool.ends] for rdm in rdms))
    tests = [
        pool.test(scores[name], "positive")
        .assign(region=regions, model=name)
        .assign(**ceilings if name != MEAN_DISTANCE else {})
        for name in pool.tested
    ]
    long = [
        pd.DataFrame({"participant_id": subject, "region": regions, "model": name, "score": row})
        for name, rows in scores.items()
        for subject, row in zip(results, rows, strict=True)
    ]
    means = zip(regions, np.ma.masked_invalid(rdms).mean(axis=0).filled(np.nan), strict=True)
    group = GroupRsa(
        pd.concat(long, ignore_index=True),
        _in_order(tests, ["region", "model"], CEILINGS),
        pool.differences(scores, regions),
        {k: pd.DataFrame(m, pool.conditions, pool.conditions) for k, m in means},
    )
    group = pool.with_spheres(group) if pool.first.maps else group
    return replace(group, notices=(*pool.notices, *pool.of_flips[min(pool.of_flips)]))


def _require_alike(results: Mapping[str, RsaResult]) -> None:
    def settings(result: RsaResult) -> dict[str, Any]:
        options = result.options
        chosen = {key: getattr(options, key) for key in ("distance", "compare", "searchlight")}
        return chosen | {"noise": options.chosen_noise, "models": sorted(result.models)}

    (first, usual), *others = ((name, settings(each)) for name, each in results.items())
    for name, chosen in others:
        for key in (key for key in usual if chosen[key] != usual[key]):
            raise InputError(
                f"Subject {name} has {key} = {chosen[key]!r}, and subject {first} {usual[key]!r}. "
                "Analyse all subjects with the same options."
            )


def _in_order(parts: Sequence[pd.DataFrame], keys: list[str], last: Sequence[str]) -> pd.DataFrame:
    columns = [*keys, "subjects", "mean", "sd", "t", "p", "p_fwe", *last]
    return (pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()).reindex(
        columns=columns
    )


@dataclass(eq=False)
class _Pool:
    members: list[RsaSubject]
    options: GroupRsaOptions
    families: int
    progress: Progress

    def __post_init__(self) -> None:
        self.first, self.notices = self.members[0].result, list[str]()
        self.of_flips: dict[float, tuple[str, ...]] = {1.0: ()}
        """By a test's smallest possible p. All have the same flips, so one speaks for them."""
        self.models = list(self.first.models)
        has_zero = self.first.options.distance == "crossnobis"
        self.tested = [MEAN_DISTANCE, *self.models] if has_zero else self.models
        named = [member.result.conditions for member in self.members]
        self.conditions = list(dict.fromkeys(name for of_subject in named for name in of_subject))
        self.ends = np.triu_indices(len(self.conditions), 1)
        if any(len(of_subject) < len(self.conditions) for of_subject in named):
            text = "Some subjects lack conditions. Their scores rest on the pairs that they have."
            self.notices.append(Notice("conditions_differ", text))

    def square(self, matrices: Mapping[str, pd.DataFrame], names: Sequence[str]) -> np.ndarray:
        """(names, conditions, conditions) over the group's conditions, with NaN for what lacks."""
        found = (matrices.get(name, pd.DataFrame()) for name in names)
        return np.array(
            [m.reindex(index=self.conditions, columns=self.conditions) for m in found], float
        )

    def test(self, values: np.ndarray, sided: Any) -> pd.DataFrame:
        """t-tests of (subjects, tests) against 0, and family-wise p from flips of their signs."""
        frame = pd.DataFrame(values)
        table = pd.DataFrame({"subjects": frame.count(), "mean": frame.mean(), "sd": frame.std()})
        # Rank correlations of a few conditions can be the same in everyone. There is then no t,
        # but the flips still test them, once the values are nudged apart.
        is_same = (table["sd"] < 1e-3 * table["mean"].abs()).to_numpy()
        values = values * (1 + is_same * np.linspace(-0.01, 0.01, len(values))[:, None])
        spread = table["sd"].where((table["sd"] > 1e-12) & ~is_same)
        t = table["mean"] * np.sqrt(table["subjects"]) / spread
        dof = table["subjects"] - 1
        p = special.stdtr(dof, -t) if sided == "positive" else 2 * special.stdtr(dof, -t.abs())
        p_fwe = np.full(len(table), np.nan)
        if (t.notna() | is_same).any():
            means = Permutable(values, np.ones((len(values), 1)), np.ones((1, 1)), "t")
            asked = InferenceOptions(sided=sided, **self.options.model_dump())
            found = permutation_test(means, asked, progress=self.progress)
            p_fwe = np.minimum(self.families * found.tests["voxel"].p, 1)
            self.of_flips[found.smallest_p] = found.notices
        return table.assign(t=t, p=p, p_fwe=p_fwe)

    def differences(self, scores: Mapping[str, np.ndarray], regions: list[str]) -> pd.DataFrame:
        """Slopes of a regression are in their own models' units, so they are not compared."""
        keys, parts = ["region", "model", "versus"], []
        if len(self.models) > 1 and self.first.options.compare != "regression":
            pairs = list(combinations(self.models, 2))
            names = pd.DataFrame(
                [(name, *pair) for pair in pairs for name in regions], columns=keys
            )
            parts = [
                names.join(self.test(np.hstack([scores[a] - scores[b] for a, b in pairs]), "two"))
            ]
        return _in_order(parts, keys, ())

    def ceilings(self, distances: Callable[[], Iterator[np.ndarray]]) -> dict[str, np.ndarray]:
        """`distances` gives each subject's (sets, the group's pairs)."""
        if self.first.options.compare == "regression":
            return {}

        def subjects() -> Iterator[tuple[Comparer, np.ndarray]]:
            for member, of_subject in zip(self.members, distances(), strict=True):
                used = np.isfinite(of_subject).any(axis=0)
                for model in self.square(member.result.models, self.models):
                    used &= np.isfinite(model[self.ends])
                if used.sum() > 2:
                    yield Comparer(self.first.options.compare, used), of_subject

        return dict(zip(CEILINGS, noise_ceilings(subjects), strict=True)) if any(subjects()) else {}

    def with_spheres(self, group: GroupRsa) -> GroupRsa:
        """Add the maps, wherever more than half of the subjects have a sphere."""
        spaces, layout = [member.result.space for member in self.members], self.first.space.layout
        if layout is None or not all(layout.matches(each.layout) for each in spaces):
            raise InputError(
                "The subjects' searchlights are on different grids. Estimate the patterns in one "
                "template's space, or analyse regions without a searchlight."
            )
        space = Space(2 * np.sum([each.mask for each in spaces], axis=0) > len(spaces), layout)

        def placed(values: np.ndarray, of_subject: Space) -> np.ndarray:
            places = np.full(of_subject.mask.size, -1)
            places[of_subject.voxels] = np.arange(of_subject.n_columns)
            return np.where(places[space.voxels] < 0, np.nan, values[..., places[space.voxels]])

        def distances() -> Iterator[np.ndarray]:
            for result, read in self.members:
                count, values = len(result.conditions), read()
                numbers = np.full((count, count), np.nan)
                numbers[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
                of_subject = pd.DataFrame(
                    np.fmin(numbers, numbers.T), result.conditions, result.conditions
                )
                rows = self.square({"": of_subject}, [""])[0][self.ends]
                every = np.full((space.n_columns, len(rows)), np.nan)
                if values is not None:
                    has = np.isfinite(rows)
                    every[:, has] = placed(values, result.space)[rows[has].astype(int)].T
                yield every

        maps: dict[str, np.ndarray] = {}
        for name in self.tested:
            values = [placed(each.result.maps[name], each.result.space) for each in self.members]
            found = self.test(np.array(values), "positive")
            maps |= {name: found["mean"].to_numpy(), f"{name} p_fwe": found["p_fwe"].to_numpy()}
        if self.members[0].sphere_rdms() is not None:
            maps |= self.ceilings(distances)
        return replace(group, maps=maps, space=space)
