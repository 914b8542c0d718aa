"""The command line: arguments in, progress and a summary out."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from glmfmri.engine import registry
from glmfmri.errors import GlmfmriError

# Each is the function of that name in the module of that name, imported when run.
# The commands that are made from the analyses follow below.
COMMANDS = {
    "design": "Check a design and draw it, before any scan exists.",
    "run": "Analyse a BIDS dataset.",
    "report": "Draw the HTML reports of an output folder again.",
    "neurovault": "Gather the unthresholded group maps for NeuroVault.",
    "restore": "Bring back results that a later run set aside.",
    "clean": "Delete the results that later runs set aside.",
    "init": "Write a starter model file for a BIDS dataset.",
    "fetch": "Download a public dataset or an atlas.",
    "simulate": "Write a simulated study as a BIDS dataset.",
    "demo": "Simulate a small study, analyse it and compare the result with the truth.",
}
COMMANDS |= {name: registry.REGISTRY[step].summary for name, step in registry.commands().items()}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments is None:  # the process is ours, and so is its garbage collector
            _load_command()
            atexit.register(gc.freeze)  # or Python would search all that is left before it ends
        return import_module("glmfmri.cli.app").run_command(COMMANDS, arguments)
    except GlmfmriError as error:
        print(f"Error: {error}", file=sys.stderr)
    except MemoryError:
        print("Error: out of memory. Use a smaller mask or a larger machine.", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted. No unfinished result was written.", file=sys.stderr)
        return 130
    return 1


def _load_command() -> None:
    """Modules are never garbage, yet searching them for cycles takes a quarter of start-up."""
    gc.disable()
    if {"--help", "-h"} & set(sys.argv):  # the process will soon end, and does no work
        return
    for name in COMMANDS.keys() & sys.argv[1:2]:
        from glmfmri.parallel import thread_count

        # BLAS reads this as numpy loads, and otherwise counts the host's cores despite a quota.
        os.environ.setdefault("OMP_NUM_THREADS", str(thread_count()))
        if step := registry.commands().get(name):
            registry.get_step(step)
            import_module("glmfmri.cli.job")
        import_module("glmfmri.cli.analysis" if step else f"glmfmri.cli.{name}")
    gc.freeze()
    gc.enable()
