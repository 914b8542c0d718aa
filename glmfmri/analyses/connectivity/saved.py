"""A PPI or beta series as it is read back from its folder."""

import pandas as pd

from glmfmri.analyses.connectivity.series import as_matrix
from glmfmri.engine.contrasts import SavedContrasts
from glmfmri.errors import OptionError, listing
from glmfmri.glm import Contrast
from glmfmri.public.arguments import checked


class SavedConnectivity(SavedContrasts):
    """The seeds' maps and the pairs of regions that were saved, as `glmfmri.load` gives them."""

    @checked
    def contrast(self, name: str | None = None, seed: str | int | None = None) -> Contrast:  # type: ignore[override]
        """A seed's map of the contrast that has this `name` or expression.

        `seed` is needed if there are several. A map's own name, such as faces_ppi_amygdala, serves
        too, and tells the methods apart where both were used.
        """
        maps = [
            key
            for key, about in self.record.maps.items()
            if name in (None, key, about.contrast, self.record.expressions[about.contrast])
            and (seed is None or str(seed) == about.seed)
        ]
        if len(maps) != 1:
            known = listing(maps or self.record.maps) or "none, so use matrix"
            raise OptionError(f"{len(maps) or 'No'} saved maps match. Name one of these: {known}.")
        return super().contrast(maps[0])

    @property
    def pairs(self) -> pd.DataFrame:
        """A row for each contrast and pair of regions, with its effect and any tests."""
        return self.output("pairs")

    @checked
    def matrix(self, name: str) -> pd.DataFrame:
        """Regions by regions, the effect of the t contrast with this `name` or expression.

        A PPI has a row for each seed. Where both methods were used, the name ends in _ppi or
        _series. `pairs` has the same values as a table, with the tests of beta series.
        """
        pairs = self.pairs
        full_names = pairs["contrast"] + "_" + pairs["method"]
        expressions = pairs["contrast"].map(self.record.expressions)
        rows = pairs[(pairs["contrast"] == name) | (full_names == name) | (expressions == name)]
        if full_names[rows.index].nunique() != 1:
            raise OptionError(f"Name one of the saved matrices: {listing(full_names.unique())}.")
        return as_matrix(rows, rows["effect"], is_directed=rows["method"].iloc[0] == "ppi")
