"""Run validations, rewrite their parts of docs/validation.md, and fail if any check does.

Each validation gets a process with one thread, and as many run at once as there are cores.
GLMFMRI_THREADS sets another number.
"""

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module

from threadpoolctl import threadpool_limits

from glmfmri import GlmfmriWarning
from glmfmri.parallel import thread_count
from validation.page import Section, publish

# The longest come first, so that the cores finish together.
VALIDATIONS = (
    "group_tails", "mixed_models", "noise", "response", "timing", "subject_permutations", "sizes",
    "lags_and_items", "parcels", "connectivity", "group_decoding", "similarity", "decoding",
    "shared_noise", "group_studies", "comparison", "learnt_trials", "trials", "permutations",
    "families", "cross_decoding", "group", "sampling", "regions", "confounded", "components",
    "score_maps", "surfaces",
)  # fmt: skip


def run_alone(name: str) -> tuple[Section, float]:
    """One validation's section, and the CPU seconds of this process and its children."""
    os.environ["GLMFMRI_THREADS"] = "1"
    module = import_module(f"validation.{name}")
    threadpool_limits(1)
    warnings.simplefilter("ignore", GlmfmriWarning)
    return module.validate(), sum(os.times()[:4])


def failures(names: Sequence[str]) -> Iterator[str]:
    """Run and publish each validation, and give the names of those that fail or stop."""
    with ProcessPoolExecutor(min(thread_count(), len(names)), max_tasks_per_child=1) as pool:
        jobs = {pool.submit(run_alone, name): name for name in names}
        for job in as_completed(jobs):
            name = jobs[job]
            if error := job.exception():
                print(f"{name} stopped:", *traceback.format_exception(error), flush=True)
                yield name
                continue
            section, seconds = job.result()
            publish(name, section)
            outcome = "fails" if section.missed else "holds"
            print(
                f"{name} {outcome}, in {seconds:.0f} CPU s", *section.missed, sep="\n  ", flush=True
            )
            if section.missed:
                yield name


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    asked = parser.parse_args().names or VALIDATIONS
    if unknown := set(asked) - set(VALIDATIONS):
        parser.error(f"There is no {min(unknown)}. Choose from {', '.join(sorted(VALIDATIONS))}.")
    if failed := list(failures([name for name in VALIDATIONS if name in asked])):
        print("Failed:", *failed, file=sys.stderr)
    return int(bool(failed))
