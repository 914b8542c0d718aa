"""Decoding from the sphere around every voxel, in batches of spheres."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfmri import display
from glmfmri.decoding.features import Features
from glmfmri.decoding.learners import model_name
from glmfmri.decoding.scoring import chance_score
from glmfmri.decoding.sphere_models import SphereDecoder
from glmfmri.decoding.spheres import make_spheres
from glmfmri.decoding.task import Task
from glmfmri.errors import OptionError
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, blocks, map_threads, no_progress
from glmfmri.public.arguments import checked
from glmfmri.saving import Savable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEPT_PERMUTATIONS = 100


@dataclass(frozen=True, eq=False, repr=False)
class SearchlightResult(Savable):
    """Maps have a value for each column of `space`, and NaN where no sphere is centred."""

    score: np.ndarray
    """Balanced accuracy or, for a continuous target, the correlation within runs."""
    chance: float
    p: np.ndarray | None
    """Corrected for all spheres, by the largest score of each permutation."""
    null: np.ndarray
    """Those largest scores."""
    statistics: np.ndarray
    """(1 + kept permutations, columns) in float32: the true labels' map, and then those of up to
    100 permutations of each side, for the group level."""
    voxels: np.ndarray
    """The size of each sphere."""
    radius: float
    model: str
    space: Space
    task: Task = field(repr=False)
    notices: tuple[str, ...] = ()

    @property
    def above_chance(self) -> np.ndarray:
        """Each sphere's `score` minus `chance`."""
        return self.score - self.chance

    @property
    def measure(self) -> str:
        """The name of what `score` measures."""
        return "balanced accuracy" if self.task.classes else "correlation"

    @property
    def peak(self) -> int:
        """The column with the best score."""
        return int(np.nanargmax(self.score))

    @checked
    def image(self, name: str = "above_chance") -> Any:
        """The map "above_chance", "score", "voxels" or, with permutations, "p"."""
        if name not in ("above_chance", "score", "voxels", "p") or getattr(self, name) is None:
            raise OptionError(
                f"There is no map {name!r}. Choose 'above_chance', 'score', 'voxels' or, with "
                "permutations, 'p'."
            )
        return self.space.to_image(getattr(self, name), "p" if name == "p" else None)

    @checked
    def plot(self, **options: Any) -> "Figure":
        """Draw the score above chance. The options are those of `glmfmri.report.plot_map`."""
        return display.plot("plot_map", self, **options)

    def _map_view(self) -> display.MapView:
        label, shown = f"{self.measure.capitalize()} − chance", None
        if self.p is not None:
            shown = self.p <= 0.05
        return display.MapView(self.space, self.above_chance, label, shown)

    def _repr_html_(self) -> str:
        facts = {
            "Spheres": f"{np.isfinite(self.score).sum():,} of radius {self.radius:g} mm",
            "Model": self.model,
            f"Best {self.measure}": f"{self.score[self.peak]:.3f}; chance is {self.chance:.3f}",
            "With corrected p ≤ 0.05": None if self.p is None else f"{np.sum(self.p <= 0.05):,}",
        }
        return display.Card("Searchlight", facts, notices=self.notices).html()

    def __repr__(self) -> str:
        found = "" if self.p is None else f"; {np.sum(self.p <= 0.05):,} with corrected p ≤ 0.05"
        return (
            f"<SearchlightResult: {np.isfinite(self.score).sum():,} spheres of {self.radius:g} mm, "
            f"{self.model}; best {self.measure} {self.score[self.peak]:.3f}, chance "
            f"{self.chance:.3f}{found}>"
        )


def run_searchlight(
    features: Features, task: Task, space: Space, radius: float, progress: Progress = no_progress
) -> SearchlightResult:
    spheres = make_spheres(space, features.columns, radius)
    decoder = SphereDecoder(features.values, task)
    count = len(features.columns)
    score, statistic, voxels = np.empty((3, count))
    kept = task.shuffles.sample(KEPT_PERMUTATIONS)
    statistics = np.full((len(kept), features.n_columns), np.nan, np.float32)
    size = decoder.batch_size(len(spheres.steps))

    def work(job: slice) -> tuple[np.ndarray, int]:
        largest, failures = np.full(task.shuffles.count, -np.inf), 0
        for start in range(job.start, job.stop, size):
            batch = slice(start, min(start + size, job.stop))
            members = spheres.members(batch)
            score[batch], ranked, failed = decoder(members)
            statistic[batch], voxels[batch] = ranked[:, 0], (members < count).sum(axis=1)
            statistics[:, features.columns[batch]] = ranked[:, kept].T
            largest, failures = np.maximum(largest, ranked[:, 1:].max(axis=0)), failures + failed
        return largest, failures

    jobs = blocks(count, size * (count // (size * 500) + 1))
    maxima, failures = zip(*map_threads(work, jobs, progress, "Searchlight"), strict=True)
    null = np.max(maxima, axis=0)
    notices = (*task.notices, *features.notices)
    if sum(failures):
        notices += (
            Notice(
                "spheres_not_converged",
                f"{sum(failures):,} fits in spheres did not converge. Raise alpha.",
                "warning",
            ),
        )
    return SearchlightResult(
        score=features.spread(score),
        chance=chance_score(task),
        p=features.spread(task.shuffles.family_p(statistic, null)) if null.size else None,
        null=null,
        statistics=statistics,
        voxels=features.spread(voxels),
        radius=radius,
        model=model_name(task, searchlight=True),
        space=space,
        task=task,
        notices=notices,
    )
