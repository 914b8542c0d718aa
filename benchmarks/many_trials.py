"""Time `glmfmri betas` on the reference run, and compare its memory estimate with the peak.

    python benchmarks/many_trials.py [--trials N ...] [--release PYTHON] [--repeats N]

More trials come from giving the reference run several times. 5,000 take about 7 GB of memory and
5 GB of disk. `--release` is the Python of another version, which is timed on one run.
"""

import argparse
import math
import warnings

import pandas as pd
from harness import OUT, conditions, measure, python, table
from reference_run import RunFiles, build

import glmfmri as gf
from glmfmri.analyses.trials.fit import TrialOptions, plan_trials
from glmfmri.analyses.trials.step import plan_betas


def arguments(files: RunFiles, runs: int) -> list[object]:
    inputs = ["--events", files.events, "--confounds", *[files.confounds] * runs]
    outputs = ["--mask", files.mask, "--no-report", "-o", OUT]
    return ["-P", "-m", "glmfmri", "betas", *[files.bold] * runs, *inputs, *outputs]


def estimate(files: RunFiles, runs: int) -> float:
    options, run = TrialOptions(), gf.Run(files.bold, files.events, files.confounds)
    plan = plan_trials([run] * runs, files.mask, options.with_default_response(gf.Model()))
    return plan_betas(plan, options).memory / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[80, 400])
    parser.add_argument("--release")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    files, rows = build(), []
    per_run = len(pd.read_csv(files.events, sep="\t"))
    idle = measure({"idle": python("-c", "import glmfmri.cli.betas")}, 1)["idle"].gigabytes
    for runs in (math.ceil(trials / per_run) for trials in options.trials):
        commands = {"ours": python(*arguments(files, runs))}
        if options.release and runs == 1:
            commands["release"] = [options.release, "-E", *arguments(files, runs)]
        found = measure(commands, options.repeats)
        ours, expected = found["ours"], idle + estimate(files, runs)
        before = found["release"].time_text if "release" in found else ""
        memory = [ours.memory_text, f"{expected:.2f} GB", f"{expected / ours.gigabytes:.2f}"]
        rows.append([f"{runs * per_run:,}", str(runs), before, ours.time_text, *memory])
    print(table(["Trials", "Runs", "The release", "Time", "Peak", "Estimate", "Ratio"], rows))
    print(f"\nThe estimate includes an idle process. {conditions(options.repeats)}")


if __name__ == "__main__":
    main()
