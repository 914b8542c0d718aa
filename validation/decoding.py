"""Decode pure noise, a planted region and the Haxby slice, each from BOLD onwards.

Each null study has 300 volumes at TR 2 s in 200 voxels, with two classes of trials 3–7 s apart.
Three runs get PERMUTATIONS shuffles of their trials. The simulated brain has 4 runs, 8 mm voxels
and an effect of 3%, and gets 199 permutations.
"""

import argparse
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.haxby import haxby_to_bids
from glmfmri.errors import GlmfmriWarning
from glmfmri.parallel import thread_count
from validation.page import markdown_table, write_section

PERMUTATIONS, RADIUS = 19, 12.0
# Order, runs, the option `blocks`, and the share of --studies. Swapping classes, which is the
# default for an order that is not random, needs six runs for a p under 0.05.
NULLS = [
    ("random", 3, None, 1.0),
    ("fixed", 6, None, 0.2),
    ("blocked", 6, None, 0.2),
    ("blocked", 3, "none", 0.1),
]


def work_alone():
    os.environ["GLMFMRI_THREADS"] = "1"
    threadpool_limits(1)
    warnings.simplefilter("ignore", GlmfmriWarning)


def noise_study(order, runs, blocks, seed):
    """The accuracy, whether the test rejects, and whether the order drew a notice."""
    study = simulate_study(
        seed=seed, subjects=1, runs=runs, volumes=300 // runs, columns=200, design="event",
        order=order, effect=0, artefacts=False,
    )  # fmt: skip
    patterns = gf.fit_trials([gf.Run(run.data, run.events, tr=2.0) for run in study.runs(1)])
    permutations = PERMUTATIONS if runs < 6 else 63
    result = gf.decode(patterns, permutations=permutations, blocks=blocks, seed=seed)
    warned = any(notice.code in ("classes_swapped", "order_ignored") for notice in result.notices)
    return result.balanced_accuracy, result.p <= 0.05, warned


def noise_results(studies):
    """For each of NULLS, the means of what `noise_study` gives, their standard errors and count."""
    with ProcessPoolExecutor(thread_count(), initializer=work_alone) as pool:
        for *design, share in NULLS:
            seeds = range(max(round(share * studies), 2))
            found = np.array(list(pool.map(partial(noise_study, *design), seeds, chunksize=5)))
            yield found.mean(axis=0), found.std(axis=0, ddof=1) / np.sqrt(len(found)), len(found)


def planted_regions():
    """Spheres that are significant, by where they lie."""
    study = simulate_study(subjects=1, runs=4, design="event", effect=3, voxel_size=8, seed=0)
    simulated = study.runs(1)
    runs = [gf.Run(run.image(), run.events, run.motion) for run in simulated]
    patterns = gf.fit_trials(runs, study.anatomy.mask_image())
    found = gf.searchlight(patterns, radius=RADIUS, permutations=199).p <= 0.05
    places, regions = study.anatomy.coordinates, study.truth.regions
    rows = {name: found[regions[name] > 0] for name in ("pattern", "face", "house", "shared")}
    informative = (regions["pattern"] + regions["face"] + regions["house"]) > 0
    rows["beyond"] = found[KDTree(places[informative]).query(places)[0] > RADIUS]
    return rows


def haxby(folder):
    with tempfile.TemporaryDirectory() as scratch:
        data = haxby_to_bids(folder / "haxby" / "openfmri", scratch)
        files = (sorted(data.rglob(f"sub-*_{end}")) for end in ("bold.nii.gz", "events.tsv"))
        runs = [gf.Run(*pair) for pair in zip(*files, strict=True)]
        patterns = {shift: gf.fit_trials(runs, onset_shift=shift) for shift in (-5, 0)}
    return {
        shift: (gf.decode(found), gf.decode(found, classes=["face", "house"], permutations=999))
        for shift, found in patterns.items()
    }


def report(nulls, regions, real):
    noise = [
        [
            order.capitalize(),
            runs,
            f"`{blocks}`" if blocks else "Default",
            f"{count:,}",
            f"{mean[0]:.3f}±{error[0]:.3f}",
            f"{100 * mean[1]:.1f}±{100 * error[1]:.1f}",
            f"{100 * mean[2]:.0f}",
        ]
        for (order, runs, blocks, _), (mean, error, count) in zip(NULLS, nulls, strict=True)
    ]
    header = ["Order", "Runs", "`blocks`", "Studies", "Accuracy", "Rejected, %", "Notice, %"]
    places = {
        "pattern": "Region with class patterns",
        "face": "Face region",
        "house": "House region",
        "shared": "Region responding equally",
        "beyond": "Touching no informative voxel",
    }
    spheres = [[places[name], f"{len(found):,}", found.sum()] for name, found in regions.items()]
    text = f"""
## Decoding

`python -m validation.decoding` runs the default `fit_trials` and `decode` on noise, with two
classes and tests at 5%. The last column counts the notice that the order is not random.

{markdown_table(header, noise)}

Fixed is A B A B, and blocked is one class and then the other. Six such runs swap their classes,
which can reject at most 3.1%; the last row insists on shuffling trials.
A searchlight of {RADIUS:g} mm on a simulated brain finds:

{markdown_table(["Spheres", "Number", "Corrected p ≤ 0.05"], spheres)}
"""
    rows = [
        [f"{shift} s", f"{eight.accuracy:.3f}", f"{pair.accuracy:.3f}", f"{pair.p:.3f}"]
        for shift, (eight, pair) in real.items()
    ]
    of_haxby = f"""
On the Haxby slice, with 999 permutations and a standard error of about 0.05:

{markdown_table(["Onset shift", "Eight classes", "Face against house", "Its p"], rows)}
"""
    return text + of_haxby * bool(real)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=600)
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments, folder = parser.parse_args(), os.environ.get("GLMFMRI_TEST_DATA")
    warnings.simplefilter("ignore", GlmfmriWarning)
    nulls = list(noise_results(arguments.studies))
    regions, real = planted_regions(), haxby(Path(folder)) if folder else {}
    text = report(nulls, regions, real)
    print(text)
    if not arguments.no_write:
        write_section("decoding", text)
    (accuracy, rejected, _), (error, *_), _ = nulls[0]
    targets = {
        "noise in random order is decoded at chance": abs(accuracy - 0.5) <= 3 * error,
        "the permutation test rejects 3–7% of it": 0.03 <= rejected <= 0.07,
        "and at most 7% in other orders": all(found[0][1] <= 0.07 for found in nulls[1:3]),
        "the searchlight finds the planted patterns, and under 0.5% of spheres elsewhere": (
            regions["pattern"].any() and regions["beyond"].mean() < 0.005
        ),
    }
    if real:
        targets["Haxby's eight classes reach 0.68"] = real[-5][0].accuracy >= 0.68
        targets["face against house is significant"] = real[-5][1].p <= 0.05
    else:
        print("Haxby was skipped: GLMFMRI_TEST_DATA is not set.")
    for target, is_met in targets.items():
        print(f"{'Met' if is_met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
