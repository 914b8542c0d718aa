"""Time whole processes, taking turns, and report medians as Markdown."""

import compileall
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

OUT = "{out}"
"""An argument that stands for an empty folder, new for each run."""

_SECONDS = "timed seconds:"
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

# On Linux a child's peak memory starts from its parent's, so a small process does the starting.
_STARTER = f"""
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - start, usage.ru_maxrss * {_RSS_UNIT})
sys.exit(os.waitstatus_to_exitcode(status))
"""

Command = Sequence[object]


@dataclass(frozen=True)
class Measurement:
    """The seconds and the peak resident bytes of each repeat."""

    times: tuple[float, ...]
    peaks: tuple[int, ...]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def gigabytes(self) -> float:
        return statistics.median(self.peaks) / 1e9

    @property
    def time_text(self) -> str:
        spread = f" ({min(self.times):.2f}–{max(self.times):.2f})" if len(self.times) > 1 else ""
        return f"{self.seconds:.2f} s{spread}"

    @property
    def memory_text(self) -> str:
        return f"{self.gigabytes:.2f} GB"


def python(*arguments: object) -> Command:
    return [sys.executable, *arguments]


def as_released(release: str, command: Command) -> Command:
    """A `python` command under the Python `release`, with this checkout off its path."""
    return [release, "-I" if command[1] in ("-m", "-c") else "-E", *command[1:]]


def report_seconds(seconds: float) -> None:
    """Called in a measured process to have this time count in place of the whole process's."""
    print(_SECONDS, seconds)


def compile_bytecode() -> None:
    """An editable or fresh install would otherwise pay for compiling in its first run."""
    ours = importlib.util.find_spec("glmfmri").submodule_search_locations
    for folder in (*ours, sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2)


def measure(
    commands: Mapping[str, Command], repeats: int, keep: Path | None = None
) -> dict[str, Measurement]:
    """Run the commands in turn, `repeats` times, so that a slow spell touches all alike.

    Each command's last `OUT` is kept as `keep / name`, for comparing results.
    """
    runs: dict[str, list[tuple[float, int]]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            seconds, peak = _run(command, keep and keep / name)
            runs[name].append((seconds, peak))
            print(f"  {name}: {seconds:.2f} s, {peak / 1e9:.2f} GB", file=sys.stderr)
    return {name: Measurement(*zip(*results, strict=True)) for name, results in runs.items()}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def conditions(repeats: int) -> str:
    """A sentence on the machine and the versions, to stand beside the figures."""
    from glmfmri.parallel import thread_count

    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("glmfmri", "nilearn", "numpy")
    )
    limits = "".join(
        f", {name}={value}" for name, value in os.environ.items() if name.endswith("_THREADS")
    )
    return (
        f"Medians of {repeats} (range in brackets). {platform.system()} {platform.machine()}, "
        f"{thread_count()} cores{limits}; Python {platform.python_version()}, {versions}."
    )


def _run(command: Command, keep: Path | None) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as out:
        arguments = [out if argument == OUT else str(argument) for argument in command]
        done = subprocess.run(
            [sys.executable, "-S", "-c", _STARTER, *arguments], capture_output=True, text=True
        )
        if keep:
            shutil.copytree(out, keep, dirs_exist_ok=True)
    if done.returncode:
        raise SystemExit(f"This command failed: {' '.join(arguments)}\n{done.stderr}")
    *printed, last = done.stdout.splitlines()
    whole, peak = last.split()
    reported = [line.removeprefix(_SECONDS) for line in printed if line.startswith(_SECONDS)]
    return float(reported[-1] if reported else whole), int(peak)
