"""Time TFCE on the reference group, and one subject's null maps on a run of the reference size.

    python benchmarks/null_maps.py group|subject [--permutations N]

The data are smooth noise in 235,000 voxels of 2 mm, held in memory. `group` also runs under the
release's Python, for comparison. Its time leaves out what does not grow with the permutations.
"""

import argparse
import warnings
from collections.abc import Callable
from time import perf_counter, process_time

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

    def test(count: int) -> np.ndarray:
        return seconds(
            lambda: gf.threshold(contrast, permutable=permutable, permutations=count, tfce=True)
        )

    test(3)  # imports and compiles
    clock, cpu = 1000 * (test(permutations + 7) - test(7)) / permutations
    print(f"TFCE: {clock:.1f} ms a permutation ({cpu:.1f} ms of CPU)")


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
    parser.add_argument("level", choices=["group", "subject"])
    parser.add_argument("--permutations", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    if given.level == "group":
        group(given.permutations or 64)
    else:
        subject(given.permutations or 1000)
