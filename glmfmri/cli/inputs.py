"""The arguments that name runs, shared by every command that reads them.

What reads files is imported only once the arguments are used, so that the help is quick.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from glmfmri.cli.flags import Several, flags_of
from glmfmri.cli.formats import Formats
from glmfmri.design.strategies import Strategy
from glmfmri.errors import OptionError

if TYPE_CHECKING:
    from glmfmri.runs.run import Run

StrategyFlags: Any = flags_of(Strategy, ["motion"])  # --motion also takes files


@Parameter(name="*", group="Inputs")
@dataclass(frozen=True, kw_only=True)
class Inputs:
    events: Annotated[list[Path], Parameter(consume_multiple=True)]
    """Events tables, in the order of the runs, or one for all. For FSL's, AFNI's or SPM's timing
    files, or ready-made design matrices, add --events-format."""
    confounds: Several[Path] = None
    """Confound tables, one for each run."""
    mask: Path | None = None
    """Mask image. Without one, a mask is computed."""
    tr: list[float] | None = None
    """Repetition time in seconds; repeat it if runs differ. By default from sidecar or header."""
    start_time: list[float] | None = None
    """When the first volume was sampled, in seconds. By default the sidecar's StartTime, or 0."""
    censor: list[str] | None = None
    """Volumes to leave out, counted from 0, as in 0-2,57, or AFNI's censor.1D. Repeat it if runs
    differ."""
    motion: Annotated[list[str] | None, Parameter(consume_multiple=True, group="Confounds")] = None
    """How many motion parameters to use: 6, 12 with their differences, 24 with the squares of both,
    or 0. With --motion-format, also motion files: one for each run, or one with the rows of all."""
    strategy: Annotated[
        StrategyFlags | None, Parameter(name="*", group="Confounds", consume_multiple=True)
    ] = None
    formats: Formats = field(default_factory=Formats)

    def runs(self, bold: Sequence[Path]) -> "list[Run]":
        from glmfmri.runs.run import Run

        count = len(bold)
        if not count:
            raise OptionError("Give at least one BOLD file, before the options.")
        if self.confounds and len(self.confounds) != count:
            raise OptionError(
                f"There are {count} runs but {len(self.confounds)} --confounds files. Give one for "
                "each run, in the same order."
            )
        events = self._events(bold) if self.events else [None] * count
        confounds, trs = self._confounds(bold), _for_each(self.tr, bold, "--tr")
        starts = _for_each(self.start_time, bold, "--start-time")
        censors = map(_volumes, _for_each(self.censor, bold, "--censor"))
        given = zip(bold, events, confounds, trs, starts, censors, strict=True)
        return [Run(*rest, censor=censor, strategy=self._strategy()) for *rest, censor in given]

    def _strategy(self) -> Strategy | None:
        given = self.strategy.model_dump(exclude_unset=True) if self.strategy else {}
        counts = [text for text in self.motion or () if text.isdecimal()]
        if len(counts) > 1:
            raise OptionError(f"--motion has the numbers {' and '.join(counts)}. Give one.")
        if counts:
            given["motion"] = counts[0]
        return Strategy(**given) if given else None

    def _events(self, bold: Sequence[Path]) -> list[Any]:
        formats = self.formats
        formats.check()
        # FSL and AFNI have a file for each condition, which every run is given.
        is_by_condition = formats.events_format in ("fsl", "afni")
        files = _for_each([self.events] if is_by_condition else self.events, bold, "--events")
        return [*map(formats.events, files, _for_each(formats.file_runs, bold, "--file-runs"))]

    def _confounds(self, bold: Sequence[Path]) -> list[Any]:
        from glmfmri.io.formats import Motion

        tables = _for_each(self.confounds, bold, "--confounds")
        if not (paths := [Path(text) for text in self.motion or () if not text.isdecimal()]):
            if self.formats.motion_format:
                raise OptionError("--motion-format needs --motion with the motion files.")
            return tables
        files = _for_each(paths, bold, "--motion")
        motion = [Motion(file, self.formats.motion_format) for file in files]
        return [*map(list, zip(motion, tables, strict=True))] if self.confounds else motion


@Parameter(name="*", group="Inputs")
@dataclass(frozen=True, kw_only=True)
class InputsWithOptionalEvents(Inputs):
    events: Several[Path] = None  # type: ignore[assignment]
    """Events tables, in the order of the runs, if the analysis is to use events."""


def _for_each(values: Sequence[Any] | None, bold: Sequence[Path], flag: str) -> list[Any]:
    """A flag's value for each run, if it has one for all or one for each."""
    given = list(values or [None])
    if len(given) not in (1, len(bold)):
        raise OptionError(
            f"There are {len(bold)} runs but {len(given)} values of {flag}. Give one for all runs, "
            "or one for each."
        )
    if isinstance(given[0], Path):
        refuse_mispaired(bold, given, flag)
    return given * (len(bold) // len(given))


def refuse_mispaired(bold: Sequence[Path], tables: Sequence[Path], flag: str) -> None:
    """Files pair by position, so the same run numbers in another order are a slip."""
    from glmfmri.io.formats.source import run_number

    of_bold, of_tables = ([run_number(path) for path in paths] for paths in (bold, tables))
    is_shuffled = of_bold != of_tables and Counter(of_bold) == Counter(of_tables)
    if None in of_bold or not is_shuffled:
        return
    first = next(k for k in range(len(bold)) if of_bold[k] != of_tables[k])
    raise OptionError(
        f"{bold[first]} would be paired with {tables[first]}, which has another run number. Give "
        f"the {flag} files in the order of the runs."
    )


def _volumes(text: str | None) -> Any:
    """The volumes that one --censor names, or the file that lists them, or None."""
    from glmfmri.io.formats import AfniCensor

    if text is None or text.casefold() in ("", "none"):
        return None
    if text.startswith("afni:"):
        return AfniCensor(text.removeprefix("afni:"))
    if os.path.isfile(text):  # noqa: PTH113 (a long list of volumes is too long for a Path)
        return Path(text)
    volumes: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", part.strip())
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise OptionError(
                f"Cannot read --censor {text!r}. Write it as in 0-2,57, or give none or a file "
                "that exists."
            )
        volumes += range(int(span[1]), int(span[2] or span[1]) + 1)
    return sorted(set(volumes))
