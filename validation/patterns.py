"""What the validations of decoding, similarity and encoding share: null places, and their rates."""

import numpy as np
from scipy import stats

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.decoding.features import make_features
from glmfmri.decoding.sphere_models import SphereDecoder
from glmfmri.decoding.task import Task
from glmfmri.parallel import blocks
from validation.rates import Verdict

SPHERE, FAMILY, PERMUTATIONS = 8, 8, 999
COLUMN_HEADINGS = ["Masks", "Spheres, p ≤ 0.05", "p ≤ 0.001", "Any finding"]
LEAST_RATE = 0.03
"""What a test at 5% must reject of noise, unless its design allows few labellings."""


def noise_patterns(seed: int, columns: int, runs: int = 3, order: str = "random") -> gf.Patterns:
    """Default trial estimates of two classes, 3–7 s apart, in 300 volumes of independent voxels."""
    study = simulate_study(
        seed=seed, subjects=1, runs=runs, volumes=300 // runs, columns=columns, design="event",
        order=order, effect=0, artefacts=False,
    )  # fmt: skip
    return gf.fit_trials([gf.Run(run.data, run.events, tr=2.0) for run in study.runs(1)])


def sphere_statistics(data: np.ndarray, task: Task) -> np.ndarray:
    """(spheres, labellings): a searchlight's statistics, in spheres that share no voxel."""
    decoder = SphereDecoder(make_features(data, task).values, task)
    members = np.arange(data.shape[1]).reshape(-1, SPHERE)
    batches = blocks(len(members), decoder.batch_size(SPHERE))
    return np.vstack([decoder(members[batch])[1] for batch in batches])


def sphere_tests(data: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Each sphere's p, and the least corrected p of each FAMILY of them."""
    statistics, shuffles = sphere_statistics(data, task), task.shuffles
    p = [shuffles.p_value(row[0], row[1:]) for row in statistics]
    corrected = [
        shuffles.family_p(family[:, 0], family[:, 1:].max(axis=0)).min()
        for family in statistics.reshape(-1, FAMILY, statistics.shape[1])
    ]
    return np.array(p), np.array(corrected)


def pooled_trials(nominal: float, draws: int, pool: int, group: int, places: int = 1) -> int:
    """How many independent trials `draws` groups are worth, if all come from `pool` scores.

    The pool's own mean is off by 1 / √pool, which moves every group's z by √(group / pool). That
    adds to the binomial variance. `places` is the size of the family for a corrected rate.
    """
    shift = places * stats.norm.pdf(stats.norm.isf(nominal / places)) * np.sqrt(group / pool)
    return round(1 / (1 / draws + shift**2 / (nominal * (1 - nominal))))


def sphere_cells(
    verdict: Verdict, name: str, tests: list[tuple], reaches_tail: bool = True, trials: int = 0
) -> list[str]:
    """The cells at 5%, at 0.1% and for any finding, from `sphere_tests` of each study."""
    p, corrected = map(np.concatenate, zip(*tests, strict=True))
    least = LEAST_RATE * reaches_tail
    return [
        verdict.rate(f"{name}, spheres at 5%", p <= 0.05, 0.05, trials, least),
        verdict.rate(f"{name}, spheres at 0.1%", p <= 0.001, 0.001, trials) if reaches_tail else "",
        verdict.rate(f"{name}, spheres, any finding", corrected <= 0.05, 0.05, trials),
    ]


def sphere_rates(verdict: Verdict, name: str = "") -> list[float]:
    """The means of the `sphere_cells` whose names have `name`."""
    return [verdict.mean(name, "spheres", word) for word in ("at 5%", "at 0.1%", "any finding")]
