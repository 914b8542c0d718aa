"""The family-wise error of a cross-decoding searchlight, where no place has a shared code.

A searchlight runs on two islands of 27 voxels, whose information is weak in half of the studies and
strong in the rest. Training and test labels are permuted apart, PERMUTATIONS times. For the far
tail, such studies have SPHERES separate spheres instead, and more permutations.
"""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import glmfmri as gf
from glmfmri.decoding.task import make_task
from validation.page import Default, Section, markdown_table
from validation.patterns import PERMUTATIONS as TAIL_PERMUTATIONS
from validation.patterns import SPHERE, sphere_tests
from validation.rates import Verdict

STUDIES, PERMUTATIONS, SHAPE, SPHERES = 150, 39, (7, 3, 3), 256
# Runs, trials of each phase in a run, classes, and whether the phases have runs of their own.
DESIGNS = {
    "2 runs against 2": (4, 16, 2, True),
    "Both phases in each of 4 runs": (4, 8, 2, False),
    "3 classes, 3 runs against 3": (6, 9, 3, True),
}
NOISES = ("White", "Smooth", "Drifting, heavy-tailed")
SIGNALS = (0.3, 2.0)


def make_noise(kind, shape, rng):
    noise = rng.standard_normal(shape)
    if kind == "Smooth":
        noise = gaussian_filter(noise, (0, 1, 1, 1))
    elif kind != "White":
        noise = lfilter([1], [1, -0.6], rng.standard_t(3, noise.shape), axis=0)
    return noise / noise.std()


def study(design, noise, shape, seed):
    """The table, its training rows, and the (patterns, *shape) values.

    The first half of the voxels has information only in training, and the rest only in testing.
    """
    (runs, trials, classes, has_own_runs), rng = DESIGNS[design], np.random.default_rng(seed)
    parts = np.repeat(np.arange(runs if has_own_runs else 2 * runs), trials)
    labels = np.concatenate([rng.permutation(trials) % classes for _ in np.unique(parts)])
    table = pd.DataFrame({"run": parts if has_own_runs else parts // 2, "trial_type": labels})
    train, half = parts % 2 == 0, shape[0] // 2
    values = make_noise(noise, (len(table), *shape), rng)
    code = SIGNALS[seed % len(SIGNALS)] * rng.standard_normal((classes, *shape))[labels]
    values[train, :half] += code[train, :half]
    values[~train, half:] += code[~train, half:]
    return table, train, values


def sphere_p(design, noise, seed):
    """Each sphere's own p. Every fourth slab of voxels is one, so that smoothing joins no two."""
    table, train, values = study(design, noise, (4 * SPHERES, 2, SPHERE // 2), seed)
    options = gf.DecodingOptions(permutations=TAIL_PERMUTATIONS, seed=seed)
    task = make_task(table, options, train=train)
    return sphere_tests(values[:, ::4].reshape(len(table), -1), task)[0]


def rejects(design, noise, seed):
    """Whether any sphere of a searchlight over two islands is significant."""
    table, train, values = study(design, noise, SHAPE, seed)
    values[:, 3] = 0
    image = nib.Nifti1Image(np.moveaxis(values, 0, -1), np.diag([3.0, 3, 3, 1]))
    found = gf.searchlight(
        image, table=table, radius=3, train=train, permutations=PERMUTATIONS, seed=seed
    )
    return np.nanmin(found.p) <= 0.05


def validate() -> Section:
    verdict, seeds, rows, every = Verdict(), iter(range(10**9)), [], []
    for design in DESIGNS:
        rows.append([design])
        for noise in NOISES:
            rejected = [rejects(design, noise, next(seeds)) for _ in range(STUDIES)]
            p = np.array([sphere_p(design, noise, next(seeds)) for _ in range(6)])
            corrected = verdict.rate(f"{design}, {noise}, any finding", rejected, 0.05)
            tail = verdict.rate(f"{design}, {noise}, at 0.1%", p <= 0.001, 0.001)
            rows[-1].append(f"{corrected}, {tail}")
            every += rejected
    verdict.rate("all cells", every, 0.05)
    text = f"""
## Cross-decoding

A searchlight is trained in one phase of a task and tested in another. One place has information
only in training and another only in testing, so no place has a shared code. Each column is a kind
of noise. Cells give the percentage of {STUDIES} searchlights with any finding, and then that of
{p.size:,} spheres with an uncorrected p ≤ 0.001.

{markdown_table(["Design", *NOISES], rows)}
"""
    rates = np.nan, verdict.mean("at 0.1%"), np.mean(every)
    default = Default("A cross-decoding searchlight", "Three kinds of simulated noise", rates)
    return Section(text, [default], verdict.missed())
