"""Time `glmfmri betas` on the reference run, and compare its memory estimate with the peak.

    python benchmarks/many_trials.py [--runs N ...] [--release PYTHON] [--repeats N]

First comes the reference run as it is, beside the Python of another version if `--release` names
one. Then copies of it are given 250 trials each. 20 make 5,000 trials, and need 13 GB of disk.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import OUT, as_released, conditions, measure, python, table
from reference_run import Recipe, RunFiles, build

import glmfmri as gf
from glmfmri.analyses.trials.compute import open_trial_runs, plan_trials
from glmfmri.io.memory import IDLE_BYTES
from glmfmri.patterns.options import TrialOptions

TRIALS_PER_RUN = 250


def one_row(
    files: RunFiles, bolds: list[Path], events: Path, release: str | None, repeats: int
) -> list[str]:
    count = len(bolds)
    arguments = ["-m", "glmfmri", "betas", *bolds, "--events", events, "--mask", files.mask]
    arguments += ["--confounds", *[files.confounds] * count, "--confound-columns", "*"]
    arguments += ["--no-report", "-o", OUT]
    commands = {"ours": python(*arguments)}
    if release:
        commands["release"] = as_released(release, commands["ours"])
    found = measure(commands, repeats)

    runs = [gf.Run(bold, events, files.confounds) for bold in bolds]
    model = gf.Model(hrf="auto", confound_columns="*")
    plan = plan_trials(open_trial_runs(runs, files.mask, model), TrialOptions())
    ours, estimate = found["ours"], (IDLE_BYTES + plan.memory) / 1e9
    times = [found["release"].time_text if release else "", ours.time_text]
    memory = [ours.memory_text, f"{estimate:.2f} GB", f"{estimate / ours.gigabytes:.2f}"]
    return [f"{len(plan.table):,}", str(count), *times, *memory]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="*", default=[2])
    parser.add_argument("--release")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    files = build()
    rows = [one_row(files, [files.bold], files.events, options.release, options.repeats)]
    jitter = np.random.default_rng(0).uniform(0, 1.2, TRIALS_PER_RUN)
    dense = {"onset": np.linspace(4, 575, TRIALS_PER_RUN) + jitter, "duration": 1.0}
    for count in options.runs:
        with tempfile.TemporaryDirectory() as folder:
            events = Path(folder, "events.tsv")
            pd.DataFrame(dense).assign(trial_type="item").to_csv(events, sep="\t", index=False)
            bolds = [build(Recipe(seed=seed)).bold for seed in range(count)]
            rows.append(one_row(files, bolds, events, None, options.repeats))
    print(table(["Trials", "Runs", "The release", "Time", "Peak", "Estimate", "Ratio"], rows))
    print(f"\nThe estimate includes an idle process. {conditions(options.repeats)}")


if __name__ == "__main__":
    main()
