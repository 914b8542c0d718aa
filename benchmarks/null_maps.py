"""Time TFCE on the reference group, and one subject's null maps on a run of the reference size.

    python benchmarks/null_maps.py group|nilearn|subject [--permutations N]

The data are smooth noise in 235,000 voxels of 2 mm, held in memory. `group` also runs under the
release's Python, and prints figures of its maps for comparison. `nilearn` is its TFCE, which takes
100 steps where ours is exact. Both times leave out what does not grow with the permutations.
"""

import argparse
import warnings
from collections.abc import Callable
from time import perf_counter, process_time
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

import glmfmri as gf

SHAPE, SEMI_AXES, AFFINE = (97, 115, 97), (36, 45, 34.6), np.diag([2.0, 2, 2, 1])
MASK = np.sum(((np.indices(SHAPE).T - np.array(SHAPE) // 2) / SEMI_AXES) ** 2, axis=-1).T < 1


def smooth_noise(count: int) -> nib.Nifti1Image:
    """Volumes with a FWHM of 7 mm, around 100."""
    rng, volumes = np.random.default_rng(0), np.empty((*SHAPE, count), np.float32, order="F")
    for k in range(count):
        volumes[..., k] = 100 + ndimage.gaussian_filter(rng.standard_normal(SHAPE, "f"), 1.5)
    return nib.Nifti1Image(volumes, AFFINE)


def seconds(work: Callable[[], object]) -> np.ndarray:
    """On the clock, and of the CPU."""
    start = np.array([perf_counter(), process_time()])
    work()
    return np.array([perf_counter(), process_time()]) - start


def group(permutations: int) -> None:
    maps = nib.Nifti1Image(smooth_noise(40).dataobj - 100, AFFINE)
    fit = gf.fit_group(maps, mask=MASK)
    contrast, permutable = fit.contrast("mean"), fit.permutable("mean")

    found = time_each(
        lambda count: gf.threshold(contrast, permutable=permutable, permutations=count, tfce=True),
        permutations,
    )
    p = found.p["tfce"]
    print(f"The corrected p-values have a mean of {p.mean():.9f} and a least of {p.min():.9f}.")


def nilearn(permutations: int) -> None:
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    masker = NiftiMasker(nib.Nifti1Image(MASK.astype(np.uint8), AFFINE)).fit()
    maps = masker.transform(smooth_noise(40)) - 100
    options = {"masker": masker, "tfce": True, "model_intercept": False, "n_jobs": -1}
    time_each(lambda n: permuted_ols(np.ones((40, 1)), maps, n_perm=n, **options), permutations, 2)


def time_each(test: Callable[[int], Any], permutations: int, few: int = 7) -> Any:
    """Print the time that `test` takes for each further permutation, and give its result."""
    found = [test(few)]  # imports and compiles
    extra = seconds(lambda: found.append(test(permutations + few))) - seconds(lambda: test(few))
    clock, cpu = 1000 * extra / permutations
    print(f"TFCE: {clock:.1f} ms a permutation ({cpu:.1f} ms of this process's CPU)")
    return found[-1]


def subject(permutations: int) -> None:
    onsets = np.arange(10, 580, 8.0)
    events = pd.DataFrame({"onset": onsets, "duration": 2.0})
    events["trial_type"] = np.random.default_rng(0).choice(list("abcd"), len(onsets))
    fit = gf.fit_glm(gf.Run(smooth_noise(300), events, tr=2), MASK)
    contrast = fit.contrast("a - b")
    clock, cpu = seconds(
        lambda: gf.threshold(
            contrast, permutable=fit.permutable("a - b"), permutations=permutations, fwe="cluster"
        )
    )
    print(f"{permutations:,} null maps with cluster mass: {clock:.1f} s ({cpu:.1f} s of CPU)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    jobs = {"group": (group, 256), "nilearn": (nilearn, 2), "subject": (subject, 1000)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--permutations", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    job, usual = jobs[given.job]
    job(given.permutations or usual)
