"""The arguments that name runs, shared by every command that reads them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import create_model

from glmfmri.cli.formats import Formats
from glmfmri.design.strategies import Strategy
from glmfmri.errors import OptionError
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.formats import AfniCensor, Motion
from glmfmri.io.formats.source import run_number
from glmfmri.options import Options
from glmfmri.runs.run import Run

Out = Annotated[Path, Parameter(name=["--out", "-o"], help="Folder for the results.")]


Atlas = Annotated[
    list[str] | None,
    Parameter(
        help="A label image that names clusters and peaks, or harvard-oxford or allen; repeat it "
        "for each hemisphere. In MNI space an atlas that has been fetched is the default."
    ),
]


class ThresholdFlags(InferenceOptions):
    """For commands whose --mesh is the model's, which serves their thresholds too."""

    mesh: Annotated[tuple[Path, ...], Parameter(parse=False)] = ()


# --motion also takes files, so `Inputs` has that flag itself.
_FIELDS: dict[str, Any] = {
    name: (each.annotation, each)
    for name, each in Strategy.model_fields.items()
    if name != "motion"
}
StrategyFlags: Any = create_model("StrategyFlags", __base__=Options, **_FIELDS)


@Parameter(name="*", group="Inputs")
@dataclass(frozen=True, kw_only=True)
class Inputs:
    events: Annotated[list[Path], Parameter(consume_multiple=True)]
    """Events tables, in the order of the runs, or one for all. For FSL's, AFNI's or SPM's timing
    files, or ready-made design matrices, add --events-format."""
    confounds: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None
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

    def runs(self, bold: Sequence[Path]) -> list[Run]:
        count = len(bold)
        if not count:
            raise OptionError("Give at least one BOLD file, before the options.")
        if self.confounds and len(self.confounds) != count:
            raise OptionError(
                f"There are {count} runs but {len(self.confounds)} --confounds files. Give one for "
                "each run, in the same order."
            )
        refuse_mispaired(bold, self.confounds or [], "--confounds")
        given = zip(
            bold,
            self._events(bold),
            self._confounds(bold),
            _for_each(self.tr, count, "--tr"),
            _for_each(self.start_time, count, "--start-time"),
            _for_each(self.censor, count, "--censor"),
            strict=True,
        )
        strategy = self._strategy()
        return [Run(*rest, censor=_volumes(censor), strategy=strategy) for *rest, censor in given]

    def _strategy(self) -> Strategy | None:
        given = self.strategy.model_dump(exclude_unset=True) if self.strategy else {}
        counts = [text for text in self.motion or () if text.isdecimal()]
        if len(counts) > 1:
            raise OptionError(f"--motion has the numbers {' and '.join(counts)}. Give one.")
        if counts:
            given["motion"] = counts[0]
        return Strategy(**given) if given else None

    def _events(self, bold: Sequence[Path]) -> list[Any]:
        formats, count = self.formats, len(bold)
        formats.check()
        if formats.events_format in ("fsl", "afni"):
            shares: list[Any] = [self.events] * count
        else:
            shares = _for_each(self.events, count, "--events")
            refuse_mispaired(bold, shares, "--events")
        runs = _for_each(formats.file_runs, count, "--file-runs")
        return [formats.events(share, run) for share, run in zip(shares, runs, strict=True)]

    def _confounds(self, bold: Sequence[Path]) -> list[Any]:
        tables = _for_each(self.confounds, len(bold), "--confounds")
        paths = [Path(text) for text in self.motion or () if not text.isdecimal()]
        if self.formats.motion_format and not paths:
            raise OptionError("--motion-format needs --motion with the motion files.")
        if not paths:
            return tables
        refuse_mispaired(bold, paths, "--motion")
        files = _for_each(paths, len(bold), "--motion")
        motion = [Motion(file, self.formats.motion_format) for file in files]
        return [*map(list, zip(motion, tables, strict=True))] if self.confounds else motion


def _for_each(values: Sequence[Any] | None, count: int, flag: str) -> list[Any]:
    given = list(values or [None])
    if len(given) not in (1, count):
        raise OptionError(
            f"There are {count} runs but {len(given)} values of {flag}. Give one for all runs, or "
            "one for each."
        )
    return given * (count // len(given))


def refuse_mispaired(bold: Sequence[Path], tables: Sequence[Path], flag: str) -> None:
    """Files pair by position, so the same run numbers in another order are a slip."""
    of_bold, of_tables = ([run_number(path) for path in paths] for paths in (bold, tables))
    if (
        None in of_bold + of_tables
        or of_bold == of_tables
        or Counter(of_bold) != Counter(of_tables)
    ):
        return
    first = next(k for k in range(len(bold)) if of_bold[k] != of_tables[k])
    raise OptionError(
        f"{bold[first]} would be paired with {tables[first]}, which has another run number. Give "
        f"the {flag} files in the order of the runs."
    )


def _volumes(text: str | None) -> list[int] | Path | AfniCensor | None:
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
