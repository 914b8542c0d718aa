"""What the checks of an analysis found."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from glmfmri.notices import Notice

Level = Literal["warning", "advice", "skipped", "ok"]
"""Advice is for what is ordinary and leaves the p-values valid, but could be done better."""

CHECK_FAILED = "check_failed"


@dataclass(frozen=True)
class Finding:
    """`message` says what was found and, for a warning, the remedy."""

    check: str
    level: Level
    message: str
    numbers: Mapping[str, Any] = field(default_factory=dict)
    runs: tuple[int, ...] = ()
    """Numbers, from 1, of the runs that it is about. Empty for the fit as a whole."""
    contrast: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class TimingCurve:
    """How well the task fits the responsive voxels when `shifts` seconds are added to onsets."""

    shifts: np.ndarray
    r_squared: np.ndarray
    best_shift: float | None
    """None if no voxel responds clearly. The curve is then that of the best of the noise."""
    runs: Mapping[int, "TimingCurve"] = field(default_factory=dict)
    """Each run's own curve, by its number."""

    def __repr__(self) -> str:
        best = "no response" if self.best_shift is None else f"best at {self.best_shift:+.1f} s"
        return f"<TimingCurve: {self.shifts[0]:+g} to {self.shifts[-1]:+g} s, {best}>"


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """What a fit's checks of timing, motion and the design found.

    `findings` has each check's level and message, with warnings first. `timing` says how well the
    task fits when its onsets are shifted, if that was measured.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(columns=50, artefacts=False)
    >>> checks = gf.fit_glm(gf.Run(run.data, run.events, tr=run.tr)).checks
    >>> "timing" in [finding.check for finding in checks.findings]
    True
    """

    findings: tuple[Finding, ...] = ()
    timing: TimingCurve | None = None

    @staticmethod
    def described_by(content: Mapping[str, Any]) -> "Checks":
        """The checks that `describe_checks` gave this `content` for. It may be empty."""
        rows, timing = content.get("findings", ()), None
        if saved := content.get("timing"):
            shifts = np.array(saved["shifts"])
            runs = {
                run["run"]: TimingCurve(shifts, np.array(run["r_squared"]), run["best_shift"])
                for run in saved.get("runs", ())
            }
            timing = TimingCurve(shifts, np.array(saved["r_squared"]), saved["best_shift"], runs)
        return Checks(tuple(Finding(**row | {"runs": (*row["runs"],)}) for row in rows), timing)

    def plus(self, findings: Iterable[Finding]) -> "Checks":
        """A copy that has these `findings` too."""
        both = [*self.findings, *findings]
        both.sort(key=lambda finding: finding.level != "warning")
        return Checks(tuple(both), self.timing)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The messages that need attention."""
        failed = [finding for finding in self.findings if finding.level == "warning"]
        return tuple(Notice(CHECK_FAILED, finding.message, "warning") for finding in failed)

    def __repr__(self) -> str:
        lines = [f"{finding.level}: {finding.message}" for finding in self.findings]
        return "\n".join(lines) or "<Checks: none made>"


def in_runs(numbers: Iterable[int], count: int) -> str:
    """How a message starts that is about some of `count` runs."""
    listed = [str(number) for number in numbers]
    return f"Run {', '.join(listed)}: " if 0 < len(listed) < count else ""


def describe_checks(checks: Checks) -> dict[str, Any]:
    """The content of checks.json."""
    timing: dict[str, Any] | None = None
    if (curve := checks.timing) is not None:
        runs = [
            {"run": number, "r_squared": of_run.r_squared.round(5), "best_shift": of_run.best_shift}
            for number, of_run in curve.runs.items()
        ]
        timing = {"shifts": curve.shifts, "r_squared": curve.r_squared.round(5)}
        timing |= {"best_shift": curve.best_shift, "runs": runs}
    return {"findings": [asdict(finding) for finding in checks.findings], "timing": timing}
