"""The family-wise error of a cross-decoding searchlight, where no place has a shared code.

A searchlight runs on two islands of 27 voxels, whose information is weak in half of the studies and
strong in the rest. Training and test labels are permuted apart, PERMUTATIONS times.
"""

import argparse
import sys
import warnings

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import glmfmri as gf
from glmfmri.errors import GlmfmriWarning
from validation.page import markdown_table, write_section

PERMUTATIONS, SHAPE = 39, (7, 3, 3)
# Runs, trials of each phase in a run, classes, and whether the phases have runs of their own.
DESIGNS = {
    "2 runs against 2": (4, 16, 2, True),
    "Both phases in each of 4 runs": (4, 8, 2, False),
    "3 classes, 3 runs against 3": (6, 9, 3, True),
}
NOISES = ("White", "Smooth", "Drifting, heavy-tailed")
SIGNALS = (0.3, 2.0)


def make_noise(kind, patterns, rng):
    noise = rng.standard_normal((patterns, *SHAPE))
    if kind == "Smooth":
        noise = gaussian_filter(noise, (0, 1, 1, 1))
    elif kind != "White":
        noise = lfilter([1], [1, -0.6], rng.standard_t(3, noise.shape), axis=0)
    return noise / noise.std()


def rejects(design, noise, seed):
    """Whether any sphere is significant.

    One island of voxels has information only in training, and another only in testing.
    """
    (runs, trials, classes, has_own_runs), rng = DESIGNS[design], np.random.default_rng(seed)
    parts = np.repeat(np.arange(runs if has_own_runs else 2 * runs), trials)
    labels = np.concatenate([rng.permutation(trials) % classes for _ in np.unique(parts)])
    table = pd.DataFrame({"run": parts if has_own_runs else parts // 2, "trial_type": labels})
    train = parts % 2 == 0
    values = make_noise(noise, len(table), rng)
    code = SIGNALS[seed % len(SIGNALS)] * rng.standard_normal((classes, *SHAPE))[labels]
    values[train, :3] += code[train, :3]
    values[~train, 4:] += code[~train, 4:]
    values[:, 3] = 0
    image = nib.Nifti1Image(np.moveaxis(values, 0, -1), np.diag([3.0, 3, 3, 1]))
    found = gf.searchlight(
        image, table=table, radius=3, train=train, permutations=PERMUTATIONS, seed=seed
    )
    return np.nanmin(found.p) <= 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--no-write", action="store_true", help="only print the table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", GlmfmriWarning)
    rates, seeds = {}, iter(range(10**9))
    for design in DESIGNS:
        rates[design] = [
            np.mean([rejects(design, noise, next(seeds)) for _ in range(arguments.studies)])
            for noise in NOISES
        ]
    error, mean = np.sqrt(0.05 * 0.95 / arguments.studies), np.mean(list(rates.values()))
    rows = [[design, *(f"{100 * rate:.1f}" for rate in row)] for design, row in rates.items()]
    text = f"""
## Cross-decoding

In `python -m validation.cross_decoding`, one place is informative only in training and another
only in testing. A searchlight falsely finds a shared code in these percentages
(±{100 * error:.1f}) of {arguments.studies} studies, by noise; the mean is {100 * mean:.1f}.

{markdown_table(["Design", *NOISES], rows)}
"""
    print(text)
    if not arguments.no_write:
        write_section("cross-decoding", text)
    is_met = mean <= 0.05 + error and np.max(list(rates.values())) <= 0.05 + 3 * error
    print(f"{'Met' if is_met else 'MISSED'}: the family-wise error is at most 5%")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
