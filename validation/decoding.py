"""Decode pure noise, a planted region and the Haxby slice, each from BOLD onwards.

Each null study has 300 volumes at TR 2 s, with two classes of trials 3–7 s apart. Its voxels are
independent, so it gives several masks for `decode`, and many spheres for the far tail. The
simulated brain has 4 runs, 8 mm voxels and an effect of 3%, and gets 199 permutations.
"""

import tempfile

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial import KDTree

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.haxby import haxby_to_bids
from glmfmri.decoding.task import make_task
from validation.data import data_folder
from validation.page import Default, Section, markdown_table
from validation.patterns import (
    COLUMN_HEADINGS,
    FAMILY,
    LEAST_RATE,
    PERMUTATIONS,
    SPHERE,
    noise_patterns,
    sphere_cells,
    sphere_rates,
    sphere_tests,
)
from validation.rates import Verdict

STUDIES, RADIUS, COLUMNS, MASK = 40, 12.0, 2048, 128
# The order, runs, masks in each study, and the share of STUDIES. Swapping classes, which is the
# default for an order that is not random, needs six runs for a p under 0.05.
NULLS = [("random", 3, 6, 1.0), ("fixed", 6, 3, 0.25), ("blocked", 6, 3, 0.25)]
HABITUATING_RUNS, HABITUATING_TRIALS = 6, 16


def noise_rows(studies, verdict):
    """A row of the table for each of NULLS."""
    for order, runs, masks, share in NULLS:
        whole, spheres, is_random = [], [], order == "random"
        for seed in range(max(round(share * studies), 2)):
            patterns = noise_patterns(seed, COLUMNS, runs, order)
            options = gf.DecodingOptions(permutations=PERMUTATIONS, seed=seed)
            spheres.append(sphere_tests(patterns.data, make_task(patterns.table, options)))
            for data in np.hsplit(patterns.data[:, : masks * MASK], masks):
                count = 19 if is_random else 63
                result = gf.decode(data, table=patterns.table, permutations=count, seed=seed)
                whole.append([result.balanced_accuracy, result.p])
        accuracy, p = np.transpose(whole)
        error = stats.sem(accuracy)
        verdict.targets[f"{order}, at chance"] = abs(accuracy.mean() - 0.5) <= 3 * error
        rejected = verdict.rate(f"{order}, masks", p <= 0.05, 0.05, least=LEAST_RATE * is_random)
        yield [
            f"{order.capitalize()}, {runs} runs",
            f"{accuracy.mean():.3f}±{error:.3f}",
            f"{rejected} of {len(p)}",
            *sphere_cells(verdict, order, spheres, reaches_tail=is_random),
        ]


def habituating_row(studies, verdict):
    """Both classes evoke one strong pattern that falls by 40%, in one order for all runs."""
    rng, whole, spheres = np.random.default_rng(0), [], []
    run, place = np.divmod(np.arange(HABITUATING_RUNS * HABITUATING_TRIALS), HABITUATING_TRIALS)
    for seed in range(studies):
        order = rng.permutation(HABITUATING_TRIALS) % 2
        table = pd.DataFrame({"run": run, "onset": place, "trial_type": order[place]})
        response = np.outer(1 - 0.4 * place / place.max(), 10 * rng.normal(size=FAMILY * SPHERE))
        data = response + rng.normal(size=response.shape)
        options = gf.DecodingOptions(permutations=PERMUTATIONS, seed=seed)
        spheres.append(sphere_tests(data, make_task(table, options)))
        if seed % 4 == 0:
            result = gf.decode(data, table=table, permutations=19, seed=seed)
            whole.append([result.balanced_accuracy, result.p])
    accuracy, p = np.transpose(whole)
    return [
        f"One random order in {HABITUATING_RUNS} runs, habituating",
        f"{accuracy.mean():.3f}±{stats.sem(accuracy):.3f}",
        f"{verdict.rate('habituating, masks', p <= 0.05, 0.05)} of {len(p)}",
        # A study's spheres all follow its order, so only studies are independent.
        *sphere_cells(verdict, "habituating", spheres, trials=studies),
    ]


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


def report(noise, regions, real):
    header = ["Order", "Accuracy", *COLUMN_HEADINGS]
    places = {
        "pattern": "Region with class patterns",
        "face": "Face region",
        "house": "House region",
        "shared": "Region responding equally",
        "beyond": "Touching no informative voxel",
    }
    spheres = [[places[name], f"{len(found):,}", found.sum()] for name, found in regions.items()]
    rows = [
        [f"{shift} s", f"{eight.accuracy:.3f}", f"{pair.accuracy:.3f}", f"{pair.p:.3f}"]
        for shift, (eight, pair) in real.items()
    ]
    return f"""
## Decoding

The default `fit_trials` and `decode` are run on noise, with two classes of trials. "Masks" is the
percentage of whole regions that decode at p ≤ 0.05. The last three columns are
[the three rates](#how-to-read-this-page) of a searchlight's spheres, of {SPHERE} voxels each. They
get {PERMUTATIONS} permutations, which also correct over {FAMILY} spheres.

{markdown_table(header, noise)}

The fixed order is A B A B, and the blocked order has one class and then the other. Such runs are
tested by swapping their classes, and six runs then allow no p under 1/32. In the last row both
classes evoke one strong pattern, which falls by 40% in each run. That lifts the accuracy, but the
test allows for it, because it shuffles all runs alike.

A searchlight of {RADIUS:g} mm on a simulated brain with planted patterns finds:

{markdown_table(["Spheres", "Number", "Corrected p ≤ 0.05"], spheres)}

On one slice of Haxby's real data, accuracies have a standard error of about 0.05:

{markdown_table(["Onset shift", "Eight classes", "Face against house", "Its p"], rows)}
"""


def validate() -> Section:
    verdict = Verdict()
    noise = [*noise_rows(STUDIES, verdict), habituating_row(10 * STUDIES, verdict)]
    regions, real = planted_regions(), haxby(data_folder())
    verdict.targets["the searchlight finds the planted patterns, and under 0.5% elsewhere"] = (
        regions["pattern"].any() and regions["beyond"].mean() < 0.005
    )
    verdict.targets["Haxby's eight classes reach 0.68"] = real[-5][0].accuracy >= 0.68
    verdict.targets["face against house is significant"] = real[-5][1].p <= 0.05
    default = Default("A subject's decoding", "Simulated runs", sphere_rates(verdict, "random"))
    return Section(report(noise, regions, real), [default], verdict.missed())
