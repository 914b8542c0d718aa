"""The flags that say what FSL's, AFNI's and SPM's files cannot."""

from dataclasses import dataclass
from typing import Any, Literal

from cyclopts import Parameter

from glmfmri.cli.flags import Several
from glmfmri.errors import OptionError

_FLAGS_OF = {
    "afni": ("afni_times", "afni_durations", "afni_amplitudes"),
    "spm": ("spm_units",),
    "design": ("design_names", "task_columns"),
}


@Parameter(name="*", group="Other packages' files")
@dataclass(frozen=True, kw_only=True)
class Formats:
    events_format: Literal["fsl", "afni", "spm", "design"] | None = None
    """What --events are. fsl, afni: folders, files named after their conditions, or NAME=FILE.
    spm: multiple-conditions files or SPM.mat. design: tables, design.mat, X.xmat.1D or SPM.mat."""
    afni_times: Literal["local", "global"] | None = None
    """Whether times count from each run's start, a line per run, or from the first run's."""
    afni_durations: Several[str] = None
    """Seconds that events last where the file gives none: one number, or NAME=SECONDS for each."""
    afni_amplitudes: Literal["scale", "modulate"] | None = None
    """What amplitudes do: scale, as -stim_times_AM1, or modulate, as -stim_times_AM2."""
    spm_units: Literal["seconds", "scans"] | None = None
    """What the onsets and durations count."""
    design_names: Several[str] = None
    """Names for the first columns of a design that has none."""
    task_columns: Several[str] = None
    """The design's task columns, by name or pattern; the rest are confounds."""
    file_runs: Several[int] = None
    """Which run in the timing files or design each BOLD run is, from 1. By default all, in turn."""
    motion_format: Literal["spm", "fsl", "afni"] | None = None
    """The package that wrote the files of --motion."""

    def check(self) -> None:
        """Refuse a flag that would have no effect."""
        for of_format, names in _FLAGS_OF.items():
            given = [name.replace("_", "-") for name in names if getattr(self, name) is not None]
            if given and self.events_format != of_format:
                raise OptionError(f"--{given[0]} needs --events-format {of_format}.")
        if self.file_runs and not self.events_format:
            raise OptionError("--file-runs needs --events-format.")

    def events(self, files: Any, run: int | None) -> Any:
        from glmfmri.io.formats import AfniEvents, DesignMatrix, FslEvents, SpmEvents

        if self.events_format == "fsl":
            return FslEvents(files, run=run)
        if self.events_format == "spm":
            return SpmEvents(files, self.spm_units, run=run)
        if self.events_format == "afni":
            durations, amplitudes = _durations(self.afni_durations), self.afni_amplitudes
            return AfniEvents(
                files, self.afni_times, durations=durations, amplitudes=amplitudes, run=run
            )
        if self.events_format == "design":
            return DesignMatrix(files, names=self.design_names, task=self.task_columns, run=run)
        return files


def _durations(texts: list[str] | None) -> float | dict[str, float] | None:
    if not texts:
        return None
    pairs = [text.rpartition("=") for text in texts]
    try:
        durations = {name.strip(): float(seconds) for name, _, seconds in pairs}
    except ValueError:
        durations = {}
    if len(durations) < len(texts) or ("" in durations and len(texts) > 1):
        raise OptionError(
            f"Cannot read --afni-durations {' '.join(texts)}. Give one number of seconds, or "
            "NAME=SECONDS once for each condition."
        )
    return durations.get("", durations)
