"""What one call asks of a study, which is the same for both levels and for each variant."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from glmfmri.engine.layout import VARIANTS
from glmfmri.errors import located
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.bids.selection import ENTITY_NAMES
from glmfmri.io.entities import Entities
from glmfmri.study.model import StudyModel

PathLike = str | os.PathLike[str]


@dataclass
class Level:
    """The arguments of `run_study`, but that `name` is its `level`.

    Making a subclass opens the dataset, binds the model to it and checks both. Its `run` does the
    work.
    """

    bids_dir: PathLike
    out: Path
    model: StudyModel
    name: str = "participant"
    derivatives: PathLike | None = None
    participants: Sequence[str] = ()
    jobs: int | None = None
    scheduler: Any = None
    allow_drop: bool = False
    report: bool = True
    donors: tuple[Path, ...] = ()
    """For a variant, the output folders that may hold some of its jobs already."""
    layout: BidsLayout = field(init=False)

    def open_variants(self) -> dict[str, Self]:
        """The same level of each of the model's variants, by name. They have no pages."""
        variants, donors, out = {}, self.donors, self.out
        for name, model in self.model.variants.items():
            donors, out = (*donors, out.absolute()), self.out / VARIANTS / name
            with located(f"In [variants.{name}]"):
                variants[name] = replace(self, model=model, out=out, report=False, donors=donors)
        return variants

    def has_left(self, entities: Entities) -> bool:
        """Whether a unit is no longer in the dataset. A space that is asked for may be gone."""
        if self.model.input.space and self.model.input.space == entities.get("space"):
            entities = {key: label for key, label in entities.items() if key in ENTITY_NAMES}
        return self.layout.has_lost(entities)
