"""Calibration and power of `hrf="auto"`: `python -m validation.response`.

Where a fifth of the voxels respond, at t = 6 and up to 6 s early or late, false positives are
counted in the others; "equal responses" is `a - b` in that fifth. Rest that is cut into runs gets
half as many designs. Groups are drawn from the fits, and data that a group must use twice get a
random sign. Mixed effects are conservative when subjects do not differ, so only their upper limits
count. Power is counted in the delayed voxels alone.
"""

import os
import sys
from pathlib import Path

import numpy as np
from scipy import stats

import glmfmri as gf
from validation.noise_trials import two_sided
from validation.page import markdown_table, write_section
from validation.response_data import Rest, motor_runs, rest_sets, task_sets
from validation.response_trials import GROUP_SIZE, false_positives, fit_quietly, power, rest_runs

DESIGNS, POWER_DESIGNS = 40, 12
LEAST_RATE, MOST_RATE, MOST_STRICT_RATE = 0.035, 0.065, 0.0025
RATES = {
    "alone t": "t",
    "alone F": "F",
    "among t": "t, a fifth responding",
    "among F": "F, a fifth responding",
    "alike t": "Equal responses",
    "alone ols": "Group",
    "among ols": "Group, a fifth responding",
    "alone mixed": "Mixed effects",
}
DELAYED = {
    "early": "All −2 s",
    "late": "All +2 s",
    "mixed": "−2, 0, +2 s",
    "minority": "A few ±2 s",
}


def calibration_row(rest: Rest, runs: int, missed: list[str]) -> list[str]:
    rng = np.random.default_rng(0)
    subjects = np.arange(DESIGNS // min(runs, 2)) % GROUP_SIZE
    draws = [
        false_positives([rest_runs(rest, k, design, rng, runs) for k in subjects], rng)
        for design in ("block", "event")
    ]
    name = rest.name if runs == 1 else f"{rest.name}, as {runs} runs"
    row = [name]
    for key, title in RATES.items():
        usual, strict = np.mean([draw[key] for draw in draws], axis=0)
        row.append(f"{100 * usual:.1f}, {100 * strict:.2f}")
        # Mixed effects are conservative with any response, if subjects do not differ at all.
        least = 0 if "mixed" in key else LEAST_RATE
        if not (least <= usual <= MOST_RATE and strict <= MOST_STRICT_RATE):
            missed.append(f"{name} ({title})")
    return shown([*row, f"{np.mean([draw['learnt'] for draw in draws]):.0%}"])


def power_row(rest: Rest, missed: list[str]) -> list[str]:
    rng = np.random.default_rng(1)
    draws = [power(rest_runs(rest, k, "event", rng)[0], rng) for k in range(POWER_DESIGNS)]
    mean, row = 100 * sum(draws) / len(draws), [rest.name]
    for case, title in (DELAYED | {"canonical": "canonical"}).items():
        (before, _), (after, size) = mean[case, "spm"], mean[case, "auto"]
        row.append(f"{before:.0f}→{after:.0f} ({size:.0f})")
        if after < (before - 8 if case == "canonical" else 90) or abs(size - 100) > 15:
            missed.append(f"{rest.name} (power, {title})")
    return shown(row)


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
        rows.append(
            shown([task.name, f"{learnt.response.subject.latency:+.1f}", "; ".join(counts)])
        )
    return rows


def agreement(folder: Path, hrf: str) -> float:
    """The mean correlation between the effect maps of the two motor runs, each fitted alone."""
    first, second = (fit_quietly([run], hrf) for run in motor_runs(folder))
    pairs = [(first.contrast(c).effect, second.contrast(c).effect) for c in first.conditions]
    return float(np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs]))


def shown(row: list[str]) -> list[str]:
    print(*row, sep=" | ", flush=True)
    return row


def main() -> int:
    if not (name := os.environ.get("GLMFMRI_TEST_DATA")):
        sys.exit("Set GLMFMRI_TEST_DATA to the folder that holds the real data.")
    folder, missed = Path(name), []
    rests = rest_sets(folder)
    tasks = task_rows(folder, missed)
    fixed, learnt = (round(agreement(folder, hrf), 3) for hrf in ("spm", "auto"))
    if learnt < fixed:
        missed.append("MSC motor (agreement)")
    calibration = [calibration_row(rest, 1, missed) for rest in rests]
    calibration.append(calibration_row(rests[1], 4, missed))
    powers = [power_row(rest, missed) for rest in rests]
    section = f"""
## The learnt response

`python -m validation.response` measures `hrf="auto"`. **False positives** are percentages at 5%,
then 0.1%, over {2 * DESIGNS} made-up designs on real rest, and in groups of {GROUP_SIZE}.
The target is 3.5–6.5 and at most 0.25. "Learnt" is how often noise alone gave a curve.

{markdown_table(["Data", *RATES.values(), "Learnt"], calibration)}

**Power** at p < 0.001 is canonical→learnt (with the effect as a percentage of the truth), for
delayed responses of t = 6 in {POWER_DESIGNS} event designs. "A few" is 13% of the responding
voxels. The targets are 90% with the size within 15%, and at most 8 points lost in the last column.

{markdown_table(["Data", *DELAYED.values(), "Canonical"], powers)}

**Real tasks** have their published onsets. The two MSC runs' effect maps correlate at
{fixed}→{learnt}.

{markdown_table(["Data", "Latency (s)", "Voxels at FDR 5%"], tasks)}

Missed: {"; ".join(missed) or "none"}.
"""
    write_section("response", section)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
