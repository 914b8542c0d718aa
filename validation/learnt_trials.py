"""The learnt response and shared noise in trial estimates.

In `fast` and `slow`, responses peak at 3.5–7.5 s and 40% of the noise is shared; `plain` has
neither. GLMsingle is type D with its defaults, and uses the labels. The planted network is the
sixth of HCP's parcels most like a random seed. In noise SDs, its classes' peaks are 1 and 2, 0.25
and 0.75, or ±0.5, in a third of the studies each.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.datasets.haxby import haxby_to_bids
from glmfmri.datasets.response import event_responses
from validation.components import rest_sets
from validation.data import data_folder
from validation.null_maps import RATES_EACH, NullMaps, group_p
from validation.page import Default, Section, markdown_table
from validation.rates import HEADINGS, limit, margin
from validation.trials import correlation

DEFAULT, DENOISED = "Default", '`denoise="auto"`'
VARIANTS = {'`hrf="spm"`': {"hrf": "spm"}, DEFAULT: {}, DENOISED: {"denoise": "auto"}}
LEAD, PLAIN_FLOOR, HAXBY_FLOORS = 0.02, 0.3555 - 0.01, {0: 0.74, -5: 0.78}  # 0.3555 is of 0.1.0
STUDIES, VOLUMES, NETWORK = {DEFAULT: 18, DENOISED: 6}, 400, 60
# The peaks of the response to all trials and of the classes' difference, in SDs of the noise.
PLANTED = ((1.5, 1), (0.5, 0.5), (0, 1))
CELLS = RATES_EACH + 2  # and the accuracy outside the network, in subjects and in groups


def simulated(folder: Path, name: str) -> list[float]:
    """Each variant's mean r with the true amplitudes, and then GLMsingle's."""
    arrays = np.load(folder / f"ref-glmsingle/{name}.npz")
    events = pd.read_csv(folder / f"ref-glmsingle/{name}_events.tsv", sep="\t").groupby("run")
    runs = [gf.Run(bold, e, tr=2.0) for bold, (_, e) in zip(arrays["bold"], events, strict=True)]
    found = [gf.fit_trials(runs, **options).data for options in VARIANTS.values()]
    truth = arrays["truth"]
    return [correlation(data[:, : truth.shape[1]], truth) for data in (*found, arrays["glmsingle"])]


def haxby(folder: Path) -> dict[int, list[float]]:
    """Each variant's accuracy, by onset shift."""
    with tempfile.TemporaryDirectory() as scratch:
        data = haxby_to_bids(folder / "haxby" / "openfmri", scratch)
        files = (sorted(data.rglob(f"sub-*_{end}")) for end in ("bold.nii.gz", "events.tsv"))
        runs = [gf.Run(*pair) for pair in zip(*files, strict=True)]
        return {
            shift: [
                gf.decode(gf.fit_trials(runs, onset_shift=shift, **options)).accuracy
                for options in VARIANTS.values()
            ]
            for shift in HAXBY_FLOORS
        }


def planted(
    data: np.ndarray, tr: float, network: np.ndarray, sizes: tuple[float, float], rng
) -> gf.Run:
    """A stretch of one subject's rest, in which the network responds to two classes."""
    start = rng.integers(len(data) - VOLUMES)
    data = data[start : start + VOLUMES]
    times, onsets = tr * np.arange(VOLUMES), 4 + np.cumsum(rng.uniform(5, 11, VOLUMES))
    onsets = onsets[onsets < times[-1] - 14]
    labels = rng.permutation(np.arange(len(onsets)) % 2)
    responses = event_responses(onsets, np.ones(len(onsets)), times)
    signal = responses @ (sizes[0] + sizes[1] * (labels - 0.5)) / responses.max()
    events = pd.DataFrame(
        {"onset": onsets, "duration": 1.0, "trial_type": np.where(labels, "a", "b")}
    )
    bold = (data - data.mean(axis=0)) / data.std(axis=0) + np.outer(signal, network)
    return gf.Run(bold * responses.max(), events, tr=tr)


def study(subjects: list[np.ndarray], tr: float, seed: int, options: dict) -> dict:
    """A group's test of a − b outside its network, the effect inside, and accuracies in each."""
    rng, sizes = np.random.default_rng(seed), PLANTED[seed % len(PLANTED)]
    closeness = np.mean([np.corrcoef(data.T) for data in subjects], axis=0)
    closeness = closeness[rng.integers(len(closeness))]
    network = closeness >= np.sort(closeness)[-NETWORK]
    effects, accuracies = [], []
    for data in subjects:
        run = planted(data, tr, network, sizes, rng)
        patterns = gf.fit_trials(run, np.ones(len(network), bool), scale="none", **options)
        labels = patterns.table["trial_type"].to_numpy()
        effects.append(patterns.data[labels == "a"].mean(0) - patterns.data[labels == "b"].mean(0))
        quarters = np.arange(len(labels)) * 4 // len(labels)
        decoded = [
            gf.decode(patterns.data[:, part], labels, quarters, model="ridge", alpha=NETWORK)
            for part in (network, ~network)
        ]
        accuracies.append([result.score for result in decoded])
    inside, outside = np.transpose(accuracies)
    return {
        "p": group_p(np.array(effects)[:, ~network]),
        "size": np.array(effects)[:, network].mean() / sizes[1],
        "inside": inside.mean(),
        "outside": outside.mean(),
        "decodes": stats.ttest_1samp(outside, 0.5, alternative="greater").pvalue < 0.05,
    }


def in_rest(folder: Path) -> dict[str, pd.DataFrame]:
    """A row for each `study`, by variant."""
    subjects, tr = rest_sets(folder)[-1]
    return {
        name: pd.DataFrame(study(subjects, tr, seed, VARIANTS[name]) for seed in range(count))
        for name, count in STUDIES.items()
    }


def section(sims: dict, real: dict, rest: dict[str, pd.DataFrame]) -> str:
    rows = [[f"`{name}`, r", *(f"{r:.3f}" for r in scores)] for name, scores in sims.items()]
    rows += [
        [f"Haxby, shifted {shift} s, accuracy", *(f"{a:.2f}" for a in scores), ""]
        for shift, scores in real.items()
    ]
    spread = [
        [
            name,
            *NullMaps(list(studies["p"])).cells(CELLS if name == DEFAULT else None),
            f"{studies['decodes'].sum()} of {len(studies)}",
            f"{studies['inside'].mean():.2f}, {studies['outside'].mean():.2f}",
            f"{studies['size'].mean():.0%}",
        ]
        for name, studies in rest.items()
    ]
    headings = [*HEADINGS, "Groups that decode", "Accuracy inside, outside", "Effect inside"]
    return f"""
## The learnt response and shared noise in trial estimates

Trials are estimated with the canonical response, with the default, which learns the response, and
with shared noise removed as well. r is the correlation with the true amplitudes in three simulated
subjects. The method was also developed on those, so they may flatter it. GLMsingle removes shared
noise too. Haxby's accuracy is for eight classes, and has a standard error of about 0.04.

{markdown_table(["Data", *VARIANTS, "GLMsingle"], rows)}

Removing shared noise has a price: a response that is taken for noise spreads to other voxels. To
measure that, a network of {NETWORK} parcels responds more to one class than to another, in groups
of ten subjects' real rest. The other parcels have no effect. The table gives
[the three rates](#how-to-read-this-page) there, with the default's limits in brackets, and how many
groups decode above chance there. The last column is the network's effect as a share of the true
one.

{markdown_table(["Estimates", *headings], spread)}
"""


def validate() -> Section:
    folder = data_folder()
    sims = {name: simulated(folder, name) for name in ("fast", "slow", "plain")}
    real, rest = haxby(folder), in_rest(folder)
    targets, studies = {}, rest[DEFAULT]
    for name in ("fast", "slow"):
        canonical, default, denoised, glmsingle = sims[name]
        targets[f"learning the response gains in {name}"] = default - canonical >= LEAD
        targets[f"denoised estimates lead GLMsingle in {name}"] = denoised - glmsingle >= LEAD
    outside = studies["outside"]
    targets |= {
        "plain loses little": min(sims["plain"][1:3]) >= PLAIN_FLOOR,
        "Haxby decodes": all(min(real[shift][1:]) >= low for shift, low in HAXBY_FLOORS.items()),
        "no effect outside the network": NullMaps(list(studies["p"])).holds(CELLS),
        "chance accuracy outside it": outside.mean() - 0.5 <= margin(outside, CELLS),
        "few groups decode outside it": studies["decodes"].mean()
        <= limit(0.05, len(studies), CELLS),
    }
    missed = [target for target, is_met in targets.items() if not is_met]
    rates = NullMaps(list(studies["p"])).figures
    default = Default("Trial estimates beside a response", "Real rest of 10 subjects", rates)
    return Section(section(sims, real, rest), [default], missed)
