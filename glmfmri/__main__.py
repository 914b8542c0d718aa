"""The `glmfmri` process."""

import gc
import sys
from importlib import import_module

from glmfmri.cli import COMMANDS, main


def run() -> int:
    # Modules are never garbage, yet searching them for cycles takes a quarter of start-up and exit.
    gc.disable()
    try:
        for name in COMMANDS.keys() & sys.argv[1:2]:
            import_module(f"glmfmri.cli.{name}")
    except KeyboardInterrupt:
        return 130
    gc.freeze()
    gc.enable()
    return main()


if __name__ == "__main__":
    sys.exit(run())
