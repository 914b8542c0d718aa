"""From runs and seeds to a fit for each seed. What seeds have in common is done once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from glmfmri.errors import InputError, OptionError, listing
from glmfmri.glm import Fit, RunFit
from glmfmri.glm.checks.scan import scan_run
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.connectivity.ppi import Interaction, PpiDesigner, spare_dof, with_seed_scaled
from glmfmri.glm.connectivity.unsteady import excess_variance, with_excess
from glmfmri.glm.noise.extended import ExtendedNoise, learn_sharing
from glmfmri.glm.noise.fitted import share_noise
from glmfmri.glm.noise.outliers import outlier_notices
from glmfmri.glm.noise.sharing import SharedSpectra
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.glm.solver import find_spikes, fit_prepared, prepare
from glmfmri.glm.units import PERCENT
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.stream import Columns
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas
from glmfmri.runs.model import Model
from glmfmri.runs.motion import check_runs
from glmfmri.runs.plan import Plan, censors_empty_volumes
from glmfmri.runs.reading import RunReader
from glmfmri.runs.run import by_run

# A run's fit holds its coordinates and noise model. Seeds beyond this much read the runs again.
_BYTES_FOR_FITS = 3e9
_BYTES_BESIDE_COORDINATES = 250
# One fit of so few series cannot keep several cores busy, so a few seeds are fitted side by side.
_FEW_SERIES, _SEEDS_SIDE_BY_SIDE = 2000, 12


UseFit = Callable[[str, Fit], None]


@dataclass(frozen=True)
class SeedNotices:
    """The notices that concern the runs, whatever the seed."""

    notices: tuple[str, ...]


def check_model(model: Model) -> None:
    if model.ridge:
        raise OptionError("A PPI has no ridge estimates. Leave ridge out.")
    if model.hrf == "auto":
        raise OptionError(
            "A PPI allows for any plausible response by itself, and learns none. Leave hrf out."
        )


@dataclass(frozen=True)
class PpiPlan:
    """The PPI of some `seeds` in some `runs`. Making one raises for all that shows without data."""

    runs: Plan
    seeds: RegionColumns
    interaction: Interaction

    def __post_init__(self) -> None:
        if self.interaction not in ("neural", "bold"):
            raise OptionError(f"interaction = {self.interaction!r}: give 'neural' or 'bold'.")
        check_model(self.runs.model)
        for design in self.runs.designs:
            spare_dof(FactoredDesign.of(design))

    @property
    def memory(self) -> float:
        """The bytes at the peak: the series that are held, and the fits of seeds done together."""
        longest = max(len(design.kept) for design in self.runs.designs)
        # Runs that are held stay while one seed's fit is written and the next is made.
        held = self._bytes_of_series + 2 * self._bytes_per_seed if self.holds_runs else 0
        return 6 * longest * self.runs.space.n_columns + held + self.at_once * self._bytes_per_seed

    @property
    def _bytes_of_series(self) -> int:
        return 4 * self.runs.space.n_columns * sum(len(design.kept) for design in self.runs.designs)

    @property
    def _bytes_per_seed(self) -> int:
        widths = (design.frame.shape[1] + 8 * len(design.terms) for design in self.runs.designs)
        return self.runs.space.n_columns * sum(4 * n + _BYTES_BESIDE_COORDINATES for n in widths)

    @property
    def holds_runs(self) -> bool:
        """Whether all runs' series take less room than all seeds' fits, as those of parcels do."""
        of_fits = (len(self.seeds) - 1) * self._bytes_per_seed
        return self._bytes_of_series < min(_BYTES_FOR_FITS, of_fits)

    @property
    def at_once(self) -> int:
        """How many seeds are fitted from one reading of a run."""
        most = int(_BYTES_FOR_FITS / self._bytes_per_seed)
        if self.holds_runs:
            most = _SEEDS_SIDE_BY_SIDE if self.runs.space.n_columns <= _FEW_SERIES else 1
        return max(1, min(len(self.seeds), most))

    def fit(self, progress: Progress) -> Fit:
        """The fit of a plan that has one seed."""
        fits: dict[str, Fit] = {}
        of_runs = fit_seeds(self.runs, self, fits.__setitem__, progress).notices
        (fit,) = fits.values()
        return replace(fit, notices=(*self.seeds.notices, *of_runs, *fit.notices))


def plan_one_seed(runs: Plan, region: Any, interaction: Interaction) -> PpiPlan:
    """`region` is anything that `Regions.of` takes, and must come to one region."""
    seeds = Regions.of(region).on(runs.space)
    if len(seeds) > 1:
        raise OptionError(
            f"A fit has one seed, and ppi has {len(seeds)}: {listing(map(str, seeds.names))}. "
            "Choose one, as in Regions(atlas=..., only=NAME), or call fit_ppi."
        )
    return PpiPlan(runs, seeds, interaction)


@censors_empty_volumes
def fit_seeds(
    plan: Plan, ppi: PpiPlan, use: UseFit, progress: Progress, may_be_flat: bool = False
) -> SeedNotices:
    """Call `use` with each seed's name and fit, in which the seed's own columns are untested.

    A seed with no signal in some run is an error, or if it `may_be_flat` is left out.
    """
    names = [*map(str, ppi.seeds.names)]
    reader = RunReader(plan, progress if len(names) == 1 else no_progress, ppi.seeds.columns)
    read = cache(reader.read) if ppi.holds_runs else reader.read
    runs, flat = list[_SeededRun](), []
    for_each: Any = map_threads if plan.space.n_columns <= _FEW_SERIES else map
    for block in blocks(len(names), ppi.at_once):
        chosen, fitted = range(block.start, block.stop), []
        for index in range(len(plan.runs)):
            progress("Fitting seeds", block.start, len(names))
            columns = read(index)
            if not block.start:
                runs.append(_SeededRun(ppi, index, columns, reader))
            fitted.append(list(for_each(partial(runs[index].fit, columns, may_be_flat), chosen)))
            del columns
        if not block.start:
            timing = check_timing([run.scan for run in runs], plan.model.onset_shift)
            sharing = learn_sharing([run.noise for run in runs if run.noise])
            assemble = partial(_assembled, plan, runs, sharing, timing)
        assembled = for_each(assemble, zip(chosen, *fitted, strict=True))
        for name, fit in zip(names[block], assembled, strict=True):
            if fit is None:
                flat.append(name)
            else:
                use(name, fit)
    notices = [*plan.notices, *by_run([outlier_notices(run.spikes) for run in runs])]
    if flat:
        text = f"These regions have no signal in some run, and are no seeds: {listing(flat, 30)}."
        notices.append(Notice("empty_regions", text))
    return SeedNotices(tuple(notices))


class _SeededRun:
    """What one run's seeds have in common, and their series. It holds none of the other data."""

    def __init__(self, ppi: PpiPlan, index: int, columns: Columns, reader: RunReader) -> None:
        plan, seeds = ppi.runs, ppi.seeds
        given, values, kind = plan.designs[index], columns.values, plan.model.noise
        self._seeds, self._number, self._progress = seeds, index + 1, reader.progress(index)
        with serial_blas():
            # They are sought without the seed, which has them too and so would hide them.
            self.spikes = find_spikes(given, values, kind)
            design = replace(given, kept=given.kept & ~np.isin(range(len(values)), self.spikes))
            self.designer = PpiDesigner(design, ppi.interaction)
            self._factors, noise = prepare(values, self.designer.unseeded, kind)
            self.noise = noise and ExtendedNoise(noise, self._factors, values)
        parts = np.split(columns.unsmoothed, np.cumsum([*map(len, seeds.members)])[:-1], axis=1)
        self.series = np.array([_mean_series(part, design.kept) for part in parts])
        self.means = self.series[:, design.kept].mean(axis=1)
        sample = reader.sample(columns)
        self.scan = scan_run(FactoredDesign.of(design), sample, plan.model.amplitude_column)

    def fit(self, columns: Columns, may_be_flat: bool, seed: int) -> RunFit | None:
        """The PPI of the seed with this index, or None if it has no signal and `may_be_flat`."""
        if not np.ptp(self.series[seed, self.designer.unseeded.kept]):
            if may_be_flat:
                return None
            raise InputError(
                f"The seed {self._seeds.names[seed]!r} in run {self._number} has no signal: it is "
                "constant or not finite. Give a seed that lies in the brain, or leave the run out."
            )
        with serial_blas():
            design, made_up = self.designer.design(self.series[seed])
            factors = FactoredDesign.of(replace(design, kept=self._factors.kept)).factors
            factors, noise, excess = replace(factors, modes=self._factors.modes), None, 1.0
            if self.noise:
                noise, residuals, power = self.noise.to(factors)
                excess = excess_variance(noise, factors, residuals, power, made_up)
            offset = columns.offset.copy()
            offset[self._seeds.members[seed]] = np.nan  # a series that is not finite is not tested
            fit = fit_prepared(columns.values, offset, design, factors, noise, self._progress)
        if not fit.tested.any():
            raise InputError(
                "Nothing varies outside the seed. Give a smaller seed or a larger mask."
            )
        return with_excess(fit, excess)


def _mean_series(series: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The mean (volumes,) of those `series` (volumes, voxels) that are finite and vary."""
    usable = np.isfinite(series[kept]).all(axis=0) & (series[kept] != series[kept][0]).any(axis=0)
    total = np.where(kept[:, None], series[:, usable], 0).sum(axis=1, dtype=float)
    return total / max(usable.sum(), 1)


def _assembled(
    plan: Plan,
    runs: Sequence[_SeededRun],
    sharing: SharedSpectra | None,
    timing: Any,
    of_seed: Sequence[Any],
) -> Fit | None:
    """Join the fits that follow a seed's index in `of_seed`, or give None if any run has none.

    The seed gets the unit of the voxels, so that slopes do not depend on a run's brightness.
    """
    seed, *fits = of_seed
    if any(fit is None for fit in fits):
        return None
    if sharing:
        tested = np.array([fit.tested for fit in fits])
        with serial_blas():
            noises = share_noise([fit.noise for fit in fits], tested, sharing)
        fits = [replace(fit, noise=noise) for fit, noise in zip(fits, noises, strict=True)]
    fit = plan.assemble(fits)
    fitted = fit.runs
    if fit.unit == PERCENT:
        if min(run.means[seed] for run in runs) <= 0:
            raise InputError("The seed's mean is not above 0. Set scale to 'none'.")
        fitted = tuple(
            with_seed_scaled(scaled, run.designer.columns, 100 / run.means[seed])
            for scaled, run in zip(fitted, runs, strict=True)
        )
    of_noise = by_run([run.noise.notices if run.noise else [] for run in fitted])
    notices, checks = (*of_noise, *fit.notices), timing.plus(check_runs(fitted, plan.motion))
    return replace(fit, runs=fitted, notices=notices, checks=checks)
