"""A PPI of many seeds: each seed's contrasts, and their values between all pairs of regions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.analyses.connectivity.series import as_matrix, pairs_table
from glmfmri.errors import NotEstimableError, OptionError, counted, listing, suggestion
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.connectivity.ppi import SEED, SUFFIX
from glmfmri.notices import Notice, merge_notices
from glmfmri.options import Options
from glmfmri.parallel import Progress
from glmfmri.public.arguments import checked
from glmfmri.runs.ppi import PpiPlan, fit_seeds
from glmfmri.saving import Folder, save_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from glmfmri.analyses.connectivity.compute import ConnectivityPlan

_SLOPE = "slope on the seed"

UseMap = Callable[[tuple[str, str], Contrast], None]
"""Takes the names of a seed and of a contrast, and their map."""


class Ppi:
    """The PPI of many seeds, as `glmfmri.fit_ppi` returns it.

    `pairs` and `matrix` have the effects between regions, and `contrast` gives a seed's map.
    It is made from a checked `plan`. Its maps are kept, unless a function `use` takes them as they
    come.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(10, 200, 40), "duration": 20, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (110, 6))
    >>> gf.fit_ppi(gf.Run(bold, events, tr=2), np.array([1, 1, 2, 2, 3, 3])).matrix().shape
    (3, 3)
    """

    def __init__(self, plan: "ConnectivityPlan", use: UseMap | None = None) -> None:
        self._maps: dict[tuple[str, str], Contrast] = {}
        self._plan, self._use, self._unit = plan, use or self._maps.__setitem__, ""
        self._rows: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        self._regressors: dict[tuple[str, int], pd.DataFrame] = {}
        self._excess: list[float] = []
        self._outliers: list[set[int]] = [set() for _ in plan.runs.designs]
        self._of_runs: tuple[str, ...] = ()
        self._of_seeds: dict[str, list[str]] = {}

    @property
    def notices(self) -> tuple[str, ...]:
        """What was decided or left out. Those that concern only some seeds name them."""
        of_seeds = merge_notices(self._of_seeds)
        return tuple(dict.fromkeys([*self._plan.notices, *self._of_runs, *of_seeds]))

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each t `contrast`, seed (`region`) and `other` region, with its mean `effect`.

        Between parcels there are tests too, with two-sided p corrected across a contrast's rows.
        """
        tables, others = [], [*map(str, self._plan.regions.names)]
        # If each region is one series, its own test is that of the pair.
        are_tested = all(len(columns) == 1 for columns in self._plan.regions.members)
        for name, rows in self._rows.items():
            index = pd.MultiIndex.from_product([list(rows), others], names=["region", "other"])
            values = pd.DataFrame(np.hstack([*rows.values()]).T, index, ["effect", "variance", "z"])
            table = (values if are_tested else values[["effect"]]).reset_index()
            tables.append(pairs_table("ppi", name, table.query("region != other")))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @checked
    def matrix(self, name: str | None = None, value: str = "effect") -> pd.DataFrame:
        """Seeds by regions: a `value` of `pairs`, for the contrast with this name or expression."""
        if (name := self._named(name)) not in self._rows:
            raise OptionError("Pairs need several regions and a t contrast. Call `contrast`.")
        rows = self.pairs[self.pairs["contrast"] == name]
        if value not in (known := rows.columns[4:]):
            raise OptionError(f"These pairs have no {value!r}. {suggestion(value, known)}")
        return as_matrix(rows, rows[value], is_directed=True)

    @checked
    def contrast(self, name: str | None = None, seed: str | int | None = None) -> Contrast:
        """The map of one `seed`, for the contrast with this `name` or expression."""
        name, seeds = self._named(name), [*self._plan.seeds]
        key = seeds[0] if seed is None and len(seeds) == 1 else str(seed), name
        if key not in self._maps:
            choice = f"Name one of {listing(seeds)}" if seeds else "No seed has a map. Call matrix"
            raise OptionError(f"{choice}, or fit again with the option seeds.")
        return self._maps[key]

    @checked
    def plot(self, name: str | None = None) -> "Figure":
        """Draw the `matrix` of the contrast with this `name` or expression."""
        return hooks.plot("plot_matrix", self.matrix(name), label=_SLOPE.capitalize())

    def save(
        self, folder: Folder, *, threshold: Options | None = None, report: bool = True
    ) -> Path:
        """Write the files and `report` that `glmfmri connectivity` would, and return the `folder`.

        `threshold` is an `InferenceOptions`, for the maps.
        """
        return save_result(self, folder, report, threshold=threshold)

    def __repr__(self) -> str:
        seeds, names = counted(len(self._of_seeds), "seed"), self._plan.contrasts["ppi"]
        return f"<Ppi: {seeds}, {counted(len(self._plan.regions), 'region')}; {listing(names, 8)}>"

    def _named(self, name: str | None) -> str:
        contrasts = self._plan.contrasts["ppi"]
        names = [key for key, weights in contrasts.items() if name in (None, key, weights.text)]
        if len(names) != 1 and name not in names:
            raise OptionError(f"Name one of the contrasts that were fitted: {listing(contrasts)}.")
        return name if name in names else names[0]

    def _fit(self, progress: Progress) -> None:
        """Fit the plan's seeds. If none gets a map, those with no signal are passed over."""
        ppi, may_be_flat = cast(PpiPlan, self._plan.ppi), not self._plan.seeds
        self._of_runs = fit_seeds(ppi.runs, ppi, self._add, progress, may_be_flat).notices

    def _add(self, seed: str, fit: Fit) -> None:
        """Take what is needed of one seed's fit, which is too large to keep."""
        plan, self._unit = self._plan, fit.unit
        notices = self._of_seeds[f"Seed {seed}"] = [*fit.notices, *fit.checks.warnings]
        for index, run in enumerate(fit.runs):
            spikes = np.flatnonzero(plan.runs.designs[index].kept & ~run.design.kept)
            self._outliers[index].update(spikes, run.noise.outliers if run.noise else ())
            self._excess.append(run.excess)
            if plan.seeds:
                added = [name for name in run.design.terms if name == SEED or name.endswith(SUFFIX)]
                self._regressors[seed, index + 1] = run.design.frame[added]
        for name, weights in plan.contrasts["ppi"].items():
            columns = tuple(column + SUFFIX for column in weights.columns)
            try:
                contrast = fit.test(replace(weights, columns=columns, task=frozenset(columns)))
            except NotEstimableError as error:
                notices.append(Notice("missing_contrast", str(error)))
                continue
            notices += contrast.notices
            if contrast.kind == "t" and len(plan.regions) > 1:
                maps = np.array([contrast.effect, contrast.variance, contrast.z])
                self._rows[name][seed] = plan.regions.means(maps)[0]
            if plan.seeds:
                self._use((seed, name), replace(contrast, unit=_SLOPE))
