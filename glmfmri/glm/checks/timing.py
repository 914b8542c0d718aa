"""Whether the data respond when the events say they should. This only reports."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np

from glmfmri.glm.checks.findings import Checks, Finding, TimingCurve, in_runs
from glmfmri.glm.checks.scan import LEAST_SHIFT, SHIFTS, Scan, TimingScores

USUAL_DELAY = 1.5
"""Seconds by which a response may be early or late with nothing wrong."""
_LEAST_GAIN = 8.0  # in χ²
_LEAST_RATIO, _LEAST_TR_RATIO = 1.03, 1.15
_INDEPENDENT_VOXELS = 4  # neighbours share their noise, so no more than this many are counted


class _Profile:
    """The mean score of some `voxels` at each timing, or if there are none, of the strongest.

    `looks` is how many such profiles are judged. Each is a chance to be wrong, so each must show
    more.
    """

    def __init__(self, scores: TimingScores, voxels: np.ndarray, looks: int = 1) -> None:
        shown = scores.of_voxels(voxels if len(voxels) else scores.strongest_first[:32])
        self.evidence = shown.evidence.mean(axis=1, dtype=float)
        self.r_squared = shown.r_squared.mean(axis=1, dtype=float)
        self.voxels, self.looks = len(voxels), looks

    @property
    def best_shift(self) -> float:
        """The top of the parabola through the best shift and its neighbours."""
        k = int(self.evidence.argmax())
        if k in (0, len(SHIFTS) - 1):
            return float(SHIFTS[k])
        before, top, after = self.evidence[k - 1 : k + 2]
        step = (after - before) / (2 * (2 * top - before - after))
        return round(float(SHIFTS[k] + step), 1) + 0.0

    def beats(self, rival: float, ratio: float) -> bool:
        """Whether the best score is clearly above a rival's, in size and beyond chance."""
        best = self.evidence.max()
        gain = (best - rival) * min(self.voxels, _INDEPENDENT_VOXELS)
        return bool(gain > _LEAST_GAIN * (1 + np.log(self.looks)) and best > ratio * rival)

    def rejects(self, shift: float) -> bool:
        """Whether another shift fits clearly better than this one with any usual delay."""
        usual = np.interp(shift + np.linspace(-1, 1, 13) * USUAL_DELAY, SHIFTS, self.evidence)
        return abs(self.best_shift - shift) > LEAST_SHIFT and self.beats(usual.max(), _LEAST_RATIO)

    def curve(self, runs: Mapping[int, TimingCurve] | None = None) -> TimingCurve:
        best = self.best_shift if self.voxels else None
        return TimingCurve(SHIFTS.copy(), self.r_squared, best, runs or {})

    @property
    def numbers(self) -> dict[str, float]:
        return {
            "best_shift": self.best_shift,
            "r_squared": float(self.r_squared[SHIFTS == 0][0]),
            "best_r_squared": float(self.r_squared.max()),
            "voxels": self.voxels,
        }


def check_timing(scans: Sequence[Scan | None], onset_shift: float = 0.0) -> Checks:
    """Judge the runs together and one by one. `onset_shift` is what the model already adds."""
    count = len(scans)
    usable = {number: scan for number, scan in enumerate(scans, 1) if scan is not None}
    findings = []
    if lacking := tuple(number for number in range(1, count + 1) if number not in usable):
        text = "The timing was not checked, which takes events and 20 degrees of freedom."
        findings.append(Finding("timing", "skipped", in_runs(lacking, count) + text, runs=lacking))
    if not usable:
        return Checks(tuple(findings))
    looks = len(usable)
    by_run = {n: _Profile(s.shifted, s.shifted.responsive(looks), looks) for n, s in usable.items()}
    together = reduce(add, (scan.shifted for scan in usable.values()))
    pooled = _Profile(together, together.responsive())
    curve = pooled.curve({number: profile.curve() for number, profile in by_run.items()})

    wrong_trs = _wrong_trs(usable, count)
    explained = {number for finding in wrong_trs for number in finding.runs}
    off = [n for n, profile in by_run.items() if profile.rejects(0) and n not in explained]
    agree = not any(profile.rejects(pooled.best_shift) for profile in by_run.values())
    if not wrong_trs and pooled.rejects(0) and (agree or not off):
        findings.append(_mistimed(pooled, (), count, onset_shift))
    elif off or wrong_trs:
        findings += [_mistimed(by_run[number], (number,), count, onset_shift) for number in off]
    else:
        findings.append(_no_better_shift(pooled))
    return Checks(timing=curve).plus([*wrong_trs, *findings])


def _no_better_shift(pooled: _Profile) -> Finding:
    if not pooled.voxels:
        text = "The timing could not be checked: too few voxels respond clearly at any shift."
        return Finding("timing", "skipped", text)
    text = f"No shift of the onsets fits clearly better. The best is {pooled.best_shift:+.1f} s."
    return Finding("timing", "ok", text, pooled.numbers)


def _mistimed(profile: _Profile, runs: tuple[int, ...], count: int, onset_shift: float) -> Finding:
    """The warning that responses come earlier or later than the onsets, with the likely cause."""
    numbers, shift = profile.numbers, profile.best_shift
    about = "at least" if abs(shift) == SHIFTS[-1] else "about"
    cause = (
        "volumes were removed from the start of a run after the events' clock began"
        if shift < 0
        else "the images still hold dummy scans from before the events' clock began"
    )
    remedy = (
        "correct that run's onsets or its start_time"
        if in_runs(runs, count)
        else f"correct the onsets or set onset_shift (--onset-shift) to {onset_shift + shift:.1f}"
    )
    text = (
        f"{in_runs(runs, count)}The response comes {about} {abs(shift):.1f} s "
        f"{'earlier' if shift < 0 else 'later'} than the onsets predict: the task explains "
        f"{numbers['best_r_squared']:.0%} of the variance of responsive voxels at that shift, and "
        f"{numbers['r_squared']:.0%} as given.{_alias(profile)} This happens when {cause}. Nothing "
        f"was shifted. If your records confirm it, {remedy}."
    )
    return Finding("timing", "warning", text, numbers, runs)


def _alias(profile: _Profile) -> str:
    """Periodic blocks fit again half a period away, with the sign or the conditions swapped."""
    scores = profile.evidence
    is_peak = np.r_[False, (scores[1:-1] >= scores[:-2]) & (scores[1:-1] >= scores[2:]), False]
    others = np.where(is_peak & (np.abs(SHIFTS - profile.best_shift) > LEAST_SHIFT), scores, 0)
    if others.max() < 0.75 * scores.max():
        return ""
    return f" A shift of {SHIFTS[others.argmax()]:+.0f} s fits nearly as well."


def _wrong_trs(scans: Mapping[int, Scan], count: int) -> list[Finding]:
    """Runs that another TR fits clearly better than any shift does, grouped by that TR."""
    groups: dict[tuple[float, float], dict[int, _Profile]] = {}
    for number, scan in scans.items():
        if not (voxels := scan.retimed.evidence.shape[1]):
            continue
        profile = _Profile(scan.retimed, np.arange(voxels), len(scans))
        if profile.beats(profile.evidence[: len(SHIFTS)].max(), _LEAST_TR_RATIO):
            better = scan.other_trs[profile.evidence[len(SHIFTS) :].argmax()]
            groups.setdefault((round(scan.tr, 4), round(float(better), 3)), {})[number] = profile
    return [_wrong_tr(*trs, profiles, count) for trs, profiles in groups.items()]


def _wrong_tr(tr: float, better: float, profiles: Mapping[int, _Profile], count: int) -> Finding:
    """The warning that these runs fit clearly better with another TR."""
    shares = np.mean([profile.r_squared for profile in profiles.values()], axis=0)
    given, best = float(shares[: len(SHIFTS)][SHIFTS == 0][0]), float(shares.max())
    text = (
        f"{in_runs(profiles, count)}A TR of about {better:g} s fits clearly better than the "
        f"{tr:g} s that was used: the task explains {best:.0%} of the variance of responsive "
        f"voxels, against {given:.0%}. Nothing was changed. Check the TR in the scan's protocol "
        "and give it as tr (--tr), and check that the onsets are in seconds."
    )
    numbers = {"tr": tr, "best_tr": better, "r_squared": given, "best_r_squared": best}
    return Finding("tr", "warning", text, numbers, tuple(profiles))
