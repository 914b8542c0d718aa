"""Does the timing check warn when the timing is wrong, and only then?

Simulated runs have a TR of 2 s, 150 volumes of blocks or 200 of 1 s trials, and 10 mm voxels.
Noise is 1% of the mean, smooth over 12 mm and unevenly autocorrelated, with drift, motion and
spikes. Blocks respond by 1.5% (1% if weak) and trials by 4% per second. With correct timing, the
response's delay is drawn from ±1.5 s unless it is stated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.glm.checks.findings import Checks
from validation import timing_grid
from validation.data import data_folder
from validation.noise import rest_datasets
from validation.noise_trials import random_events
from validation.page import Section, markdown_table
from validation.rates import Verdict

REPEATS, GRID_STUDIES = 40, 7
LEAST_QUIET, LEAST_CAUGHT, LEAST_CAUGHT_IF_SEEN = 0.97, 0.95, 0.9
BLOCKS = {"design": "block"}
EVENTS = {"design": "event", "volumes": 200}
PERIODIC = {"order": "fixed", "duration": 20, "interval": (20, 20), "conditions": ("a",)}
QUICK = PERIODIC | {"duration": 10, "interval": (10, 10)}
SHORT = {"runs": 4, "volumes": 70, "conditions": ("a", "b", "c"), "design": "event"}
ALTERNATING = {"order": "fixed", "duration": 12, "interval": (0, 0)}


@dataclass(frozen=True)
class Case:
    name: str
    settings: dict = field(default_factory=dict)
    delay: float | None = None
    """Of the response, in seconds. None draws it from ±1.5."""
    offset: float = 0.0
    """Seconds by which the onsets are wrong, early and late in turn."""
    only_last: bool = False
    """Whether the offset is in the last run alone."""
    given_tr: float = 2.0
    target: bool = True


QUIET = [
    Case("Pure noise, blocks", BLOCKS | {"effect": 0}),
    Case("Pure noise, trials", EVENTS | {"effect": 0}),
    Case("Pure 1/f noise, periodic blocks", PERIODIC | {"effect": 0, "noise": "1/f"}),
    Case("Pure noise, 4 runs of 70 volumes, 3 conditions", SHORT | {"effect": 0}),
    Case("Blocks", BLOCKS),
    Case("Blocks, weak response", BLOCKS | {"effect": 1}),
    Case("Trials", EVENTS | {"effect": 4}),
    Case("Trials, 1.5 s late", EVENTS | {"effect": 4}, delay=1.5),
    Case("Blocks, 1.5 s early", BLOCKS, delay=-1.5),
    Case("Periodic, 20 s on and off", PERIODIC),
    Case("Periodic, 10 s on and off", QUICK),
    Case("Two conditions alternating every 12 s", ALTERNATING),
    Case("Three runs of blocks", BLOCKS | {"runs": 3}),
]
WRONG = [
    Case("2 TRs off, blocks", BLOCKS, 0, 4),
    Case("2 TRs off, trials", EVENTS | {"effect": 4}, 0, 4),
    Case("2 TRs off, periodic, 20 s on and off", PERIODIC, 0, 4),
    Case("2 TRs off, periodic, 10 s on and off", QUICK, 0, 4),
    Case("2 TRs off in all of three runs", BLOCKS | {"runs": 3}, 0, 4),
    Case("2 TRs off in one of three runs", BLOCKS | {"runs": 3}, 0, 4, only_last=True),
    Case("2 TRs off, blocks, delay within ±1.5 s", BLOCKS, None, 4, target=False),
    Case("2 TRs off, blocks, weak response", BLOCKS | {"effect": 1}, 0, 4, target=False),
    Case("TR given as 2.5 s, blocks", BLOCKS, given_tr=2.5, target=False),
    Case("TR given as 1.9 s, trials", EVENTS | {"effect": 4}, given_tr=1.9, target=False),
]


def warned(checks: Checks) -> list:
    about_timing = [found for found in checks.findings if found.check in ("timing", "tr")]
    return [found for found in about_timing if found.level == "warning"]


def simulated(case: Case, seed: int) -> tuple[bool, bool]:
    """Whether the check did the right thing, and whether it saw a response."""
    delay = np.random.default_rng(seed).uniform(-1.5, 1.5) if case.delay is None else case.delay
    settings = {"runs": 1, "voxel_size": 10, "noise_fwhm": 12, "noise_variation": 0.5}
    study = simulate_study(**settings | case.settings, delay=delay, delay_sd=0, seed=seed)
    offset, made, runs = case.offset * (-1) ** seed, list(study.runs(1)), []
    for run in made:
        error = offset if run is made[-1] or not case.only_last else 0
        events = run.events.assign(onset=run.events["onset"] + error)
        runs.append(gf.Run(run.data, events, run.motion, case.given_tr, censor=[0, 1]))
    checks = gf.fit_glm(runs).checks
    found, seen = warned(checks), checks.timing.best_shift is not None
    if case.given_tr != 2:
        return [each.numbers.get("best_tr") for each in found] == [2], seen
    if not offset:
        return not found, seen
    blamed = (len(runs),) if case.only_last else ()
    right = [(each.check, each.runs) for each in found] == [("timing", blamed)]
    return right and abs(found[0].numbers["best_shift"] + offset - delay) < 1.5, seen


def table(outcomes: dict[str, np.ndarray], heading: str) -> str:
    rows = [[name, "{:.1%} ({:.0%})".format(*x.mean(axis=0))] for name, x in outcomes.items()]
    return markdown_table(["Case", f"{heading} (seen)"], rows)


def at_rest(folder: Path, repeats: int) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    for name, (subjects, tr) in rest_datasets(folder).items():
        outcomes = []
        for k in range(repeats):
            data = subjects[k // 2 % len(subjects)]
            events = random_events(("block", "event")[k % 2], len(data) * tr, rng)
            checks = gf.fit_glm(gf.Run(data, events, tr=tr)).checks
            outcomes.append((not warned(checks), checks.timing.best_shift is not None))
        yield f"Real rest, {name.partition(':')[0]}", np.array(outcomes)


def real_tasks(folder: Path) -> Iterator[tuple[str, Checks, bool]]:
    """Each dataset's checks, and whether they are as they should be."""
    haxby = sorted((folder / "haxby/openfmri/sub001/BOLD").iterdir())
    files = ("bold_1slice.nii.gz", "bold_events.tsv", "bold_moest.txt")
    runs = [gf.Run(*(run / name for name in files), tr=2.5) for run in haxby]
    checks = gf.fit_glm(runs).checks
    yield (
        "Haxby, 12 runs",
        checks,
        len(warned(checks)) == 1 and -7.5 <= checks.timing.best_shift <= -5,
    )
    checks = gf.fit_glm(runs, onset_shift=-6).checks
    yield "Haxby, onsets shifted by −6 s", checks, not warned(checks)

    bold = folder / "pyhrf-localizer/real_data_vol_4_regions_BOLD.nii.gz"
    events = bold.with_name("paradigm_loc.csv")
    checks = gf.fit_glm(gf.Run(bold, events, tr=2.4)).checks
    yield "pyhrf localizer", checks, not warned(checks) and checks.timing.best_shift is not None
    checks = gf.fit_glm(gf.Run(bold, events, tr=2.4), onset_shift=4.8).checks
    yield "pyhrf, onsets 2 TRs late", checks, bool(warned(checks)) and checks.timing.best_shift < 0
    checks = gf.fit_glm(gf.Run(bold, events, tr=2)).checks
    named = [found.numbers.get("best_tr") for found in warned(checks)]
    yield "pyhrf, TR given as 2 s for 2.4 s", checks, named == [2.4]


def in_words(checks: Checks) -> str:
    found = warned(checks)
    if found and found[0].check == "tr":
        return f"Warns, and names a TR of {found[0].numbers['best_tr']:g} s"
    return f"{'Warns' if found else 'Quiet'}; best shift {checks.timing.best_shift:+.1f} s"


def grid_summary(fits: pd.DataFrame, verdict: Verdict) -> str:
    """The grid's results in words and a table."""
    correct, off, size = fits[~fits["is_off"]], fits[fits["is_off"]], ["volumes", "runs"]
    quiet = 1 - correct.groupby([*size, "conditions", "signal", "confounds"])["warned"].mean()
    in_noise = correct[~correct["signal"]].groupby(size)["seen"].mean().max()
    caught = off[off["seen"]].groupby(size)["warned"].mean().min()
    seen = off.groupby(size)["seen"].mean().unstack().map("{:.1%}".format)
    verdict.targets["every cell of the grid is quiet"] = quiet.min() >= LEAST_QUIET
    verdict.targets["every size of the grid catches offsets"] = caught >= LEAST_CAUGHT_IF_SEEN
    return f"""\
A further grid crosses run lengths, numbers of runs and of conditions, and artefacts. With correct
timing, every length and number of runs is at least {quiet.groupby(size).mean().min():.1%} quiet,
and the worst cell {quiet.min():.1%}. Noise seems to respond in at most {in_noise:.1%} of fits.
Onsets that are 2 TRs off are caught in at least {caught:.1%} of the fits that see a response. How
often a response is seen depends on the amount of data:

{markdown_table(["Volumes / runs", *map(str, seen.columns)], seen.itertuples())}"""


def validate() -> Section:
    folder, verdict = data_folder(), Verdict()
    results = {
        case.name: np.array([simulated(case, 1000 * k + seed) for seed in range(REPEATS)])
        for k, case in enumerate(QUIET + WRONG, 1)
    }
    quiet = {case.name: results[case.name] for case in QUIET}
    quiet |= {"**All simulations**": np.vstack(list(quiet.values()))}
    quiet |= dict(at_rest(folder, REPEATS))
    wrong = {case.name: results[case.name] for case in WRONG if case.target}
    wrong |= {"**All of these**": np.vstack(list(wrong.values()))}
    wrong |= {case.name: results[case.name] for case in WRONG if not case.target}
    real = list(real_tasks(folder))
    verdict.targets |= {name: is_right for name, _, is_right in real}
    verdict.rate("false warnings", ~quiet["**All simulations**"][:, 0], 1 - LEAST_QUIET)
    verdict.rate("errors not caught", ~wrong["**All of these**"][:, 0], 1 - LEAST_CAUGHT)
    rows = [[name, in_words(checks)] for name, checks, _ in real]
    text = f"""
## The timing check

[The check](reference/checks.md#timing) should warn when the onsets or the TR are wrong, and only
then. Haxby's published onsets are about 6 s late, and pyhrf's are right.

{markdown_table(["Real data", "Result"], rows)}

**With correct timing** the check should be quiet. Each case has {REPEATS} fits, so standard errors
reach {50 / REPEATS**0.5:.0f} points. "Seen" is how often enough voxels respond, at some shift of
the onsets, for the timing to be judged.

{table(quiet, "Quiet")}

**With wrong timing**, an error counts as caught if one warning blames the right runs, and gives the
shift to within 1.5 s or names the true TR.

{table(wrong, "Caught")}

{grid_summary(timing_grid.outcomes(GRID_STUDIES), verdict)}
"""
    return Section(text, [], verdict.missed())
