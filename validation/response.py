"""Calibration and power of `hrf="auto"`.

Where a fifth of the voxels respond, at t = 6 and up to 6 s early or late, false positives are
counted in the others; "equal responses" is `a - b` in that fifth. Rest that is cut into runs gets
a quarter as many designs. No fit is in two groups, and data that a group must use twice get a
random sign. Power is counted in the delayed voxels alone.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

import glmfmri as gf
from validation import response_groups
from validation.data import data_folder
from validation.noise_trials import two_sided
from validation.null_maps import RATES_EACH, NullMaps
from validation.page import Default, Section, markdown_table
from validation.rates import HEADINGS, margin
from validation.response_data import Rest, motor_runs, rest_sets, task_sets
from validation.response_trials import GROUP_SIZE, fit_quietly, null_maps, power, rest_runs

GROUPS, POWER_DESIGNS = 4, 6
OF_SUBJECTS = {
    "alone t": "t",
    "alone F": "F",
    "among t": "t, a fifth responding",
    "among F": "F, a fifth responding",
    "alike t": "Equal responses",
}
OF_GROUPS = {
    "alone ols": "Group",
    "among ols": "Group, a fifth responding",
    "alone mixed": "Mixed effects",
    "among mixed": "Mixed effects, a fifth responding",
}
LEAST_POWER, MOST_LOSS, MOST_SIZE_ERROR = 90, 8, 15
# Five sets of rest and all together, the groups, and the two unwarned rows of unequal groups.
CELLS = RATES_EACH * (6 * len(OF_SUBJECTS) + len(OF_GROUPS) + 2)
POWER_CELLS = 4 * 5  # sets of rest, and cases
DELAYED = {
    "early": "All −2 s",
    "late": "All +2 s",
    "mixed": "−2, 0, +2 s",
    "minority": "A few ±2 s",
}


def maps_of(rest: Rest, runs: int) -> dict[str, list]:
    """`null_maps` of several groups, in which block and event designs take turns."""
    rng, maps = np.random.default_rng(0), defaultdict(list)
    designs = ("block", "event") * (GROUP_SIZE // 2)
    for _ in range(GROUPS // runs):
        subjects = [rest_runs(rest, k, design, rng, runs) for k, design in enumerate(designs)]
        for test, studies in null_maps(subjects, rng).items():
            maps[test] += studies
    return maps


def judged(name: str, studies: list[np.ndarray], missed: list[str]) -> NullMaps:
    if not (nulls := NullMaps(studies)).holds(CELLS):
        missed.append(name)
    return nulls


def calibration_tables(rests: list[Rest], missed: list[str]) -> tuple[str, str, list]:
    """The table of all sets together, that of each set's subjects, and t's pooled rates."""
    by_set = {rest.name: maps_of(rest, 1) for rest in rests}
    by_set[f"{rests[1].name}, as 4 runs"] = maps_of(rests[1], 4)
    together, apart, figures = [], [], {}
    for test, title in (OF_SUBJECTS | OF_GROUPS).items():
        studies = [p for maps in by_set.values() for p in maps[test]]
        nulls = judged(title, studies, missed)
        together.append([title, len(studies), *nulls.cells(CELLS)])
        figures[test] = nulls.figures
    for name, maps in by_set.items():
        nulls = [
            judged(f"{name} ({text})", maps[test], missed) for test, text in OF_SUBJECTS.items()
        ]
        cells = [", ".join(of_test.cells()) for of_test in nulls]
        apart.append([name, *cells, f"{np.mean(maps['learnt']):.0%}"])
    return (
        markdown_table(["Test", "Studies", *HEADINGS], together),
        markdown_table(["Data", *OF_SUBJECTS.values(), "Learnt"], apart),
        figures["among t"],
    )


def power_row(rest: Rest, missed: list[str]) -> list[str]:
    rng = np.random.default_rng(1)
    draws = [power(rest_runs(rest, k, "event", rng)[0], rng) for k in range(POWER_DESIGNS)]
    row = [rest.name]
    for case, title in (DELAYED | {"canonical": "canonical"}).items():
        before, _ = 100 * np.transpose([draw[case, "spm"] for draw in draws])
        after, size = 100 * np.transpose([draw[case, "auto"] for draw in draws])
        row.append(f"{before.mean():.0f}→{after.mean():.0f} ({size.mean():.0f})")
        lack = (before - MOST_LOSS if case == "canonical" else LEAST_POWER) - after
        is_weak = lack.mean() > margin(lack, POWER_CELLS)
        if is_weak or abs(size.mean() - 100) > MOST_SIZE_ERROR:
            missed.append(f"{rest.name} (power, {title})")
    return row


def discoveries(contrast: gf.Contrast) -> int:
    p = two_sided(contrast.p[np.isfinite(contrast.p)])
    return int(np.sum(stats.false_discovery_control(p) < 0.05))


def task_rows(folder: Path, missed: list[str]) -> list[list[str]]:
    rows = []
    for task in task_sets(folder):
        fixed, learnt = (fit_quietly(task.runs, hrf) for hrf in ("spm", "auto"))
        counts = []
        for spec in task.contrasts:
            before, after = discoveries(fixed.contrast(spec)), discoveries(learnt.contrast(spec))
            counts.append(f"`{spec}` {before:,}→{after:,}")
            if after < max(0.9 * before, task.least_counts.get(spec, 0)):
                missed.append(f"{task.name} ({spec})")
        rows.append([task.name, f"{learnt.response.subject.latency:+.1f}", "; ".join(counts)])
    return rows


def agreement(folder: Path, hrf: str) -> float:
    """The mean correlation between the effect maps of the two motor runs, each fitted alone."""
    first, second = (fit_quietly([run], hrf) for run in motor_runs(folder))
    pairs = [(first.contrast(c).effect, second.contrast(c).effect) for c in first.conditions]
    return float(np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs]))


def validate() -> Section:
    folder, missed = data_folder(), []
    rests = rest_sets(folder)
    tasks = task_rows(folder, missed)
    fixed, learnt = (round(agreement(folder, hrf), 3) for hrf in ("spm", "auto"))
    if learnt < fixed:
        missed.append("MSC motor (agreement)")
    together, apart, rates = calibration_tables(rests, missed)
    groups = list(response_groups.group_rows(CELLS, missed))
    powers = [power_row(rest, missed) for rest in rests]
    section = f"""
## The learnt response

`hrf="auto"` learns the response's shape from the data that it then tests, which could inflate the
tests. It is tried with made-up designs on real rest, and in groups of {GROUP_SIZE} such fits. In
some rows a fifth of the voxels respond, and the rates are those of the others. "Equal responses" is
the difference between two conditions that respond alike. The table has
[the three rates](#how-to-read-this-page), with their limits in brackets.

{together}

Here are the same rates for each set of rest, which has {GROUPS * GROUP_SIZE} designs
({GROUP_SIZE} as 4 runs). "Learnt" is how often noise alone gave a curve.

{apart}

**Groups of unequal noise** need care. Two simulated groups of {response_groups.GROUP_SIZE} respond
alike and 1.5 s late, and one is 1.5 times as noisy. A weak response is learnt less often in that
group, so its effects come out smaller. The group level
[warns](reference/fitting.md#learning-the-response) of this and names a remedy. The rates are those
of the groups' difference, in the voxels that respond.

{markdown_table(["Response", "Studies warned", "Effects over the truth", *HEADINGS], groups)}

**Power** at p < 0.001 is for responses of t = 6 that come early or late, in {POWER_DESIGNS} event
designs. Each cell gives it with the canonical response, then with the learnt one, and in brackets
the learnt effect as a percentage of the truth. "A few" is 13% of the responding voxels. In the last
column the canonical response is right, so it shows what learning costs.

{markdown_table(["Data", *DELAYED.values(), "Canonical"], powers)}

**Real tasks** are fitted with their published onsets. Counts are with the canonical response and
then the learnt one. The two MSC runs' effect maps correlate at {fixed} and at {learnt}.

{markdown_table(["Data", "Latency (s)", "Voxels at FDR 5%"], tasks)}
"""
    default = Default('A subject\'s t, with `hrf="auto"`', "Real rest, a fifth responding", rates)
    return Section(section, [default], missed)
