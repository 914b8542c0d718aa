"""The first-level fit: from runs to contrast maps.

What it takes is stated here, with no numerics imported, so that `glmfmri fit --help` is quick.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from glmfmri.engine.interface import Flag, Interface
from glmfmri.inference.options import InferenceOptions
from glmfmri.runs.model import Model

if TYPE_CHECKING:
    from glmfmri.runs.plan import Plan
    from glmfmri.runs.run import Run
    from glmfmri.thresholds.planned import ForSubject


@dataclass(frozen=True)
class FitInputs:
    """What a fit works on."""

    runs: "Iterable[Run] | Plan"
    """A study, `fit_glm` and `Fit.save` give the runs opened already."""
    mask: Any = None
    contrast: Any = None
    """Texts NAME=EXPRESSION, a dict by name or a study's `Request`. By default each condition."""
    regions: Any = None
    threshold_mask: str | None = None
    has_report: bool = True
    """Without a report, no run is read again just for the series at a contrast's peak."""
    for_subject: "ForSubject" = lambda regions: regions
    run_prefixes: Sequence[str] = ()
    """What starts the names of each run's own files, if that is not run-1_ and so on."""


class FitKeywords(NamedTuple):
    model: Model
    threshold: InferenceOptions


class FitInterface(Interface):
    inputs = FitInputs
    keywords = FitKeywords
    flags: ClassVar = {
        "contrast": Flag(
            list[str],
            "NAME=EXPRESSION, as in 'faces=face - house'; repeat it for more. By default each "
            "condition is tested against baseline.",
        ),
        "functional": Flag(
            list[str],
            "NAME=PARCEL|CONTRAST|BEST: a parcel's best voxels for a contrast, chosen on other "
            "runs than the one measured. BEST is a number of voxels, or a share: by default 0.1.",
            group="Regions",
        ),
        "threshold_mask": Flag(
            str,
            "Small-volume correction: test and correct for only an image's voxels, a region by its "
            "name, or a sphere given as X,Y,Z,RADIUS in mm. The fit stays whole.",
            group="Threshold",
        ),
        "denoise": Flag(str, ""),  # so that `Model` can say why it is refused
    }


INTERFACE = FitInterface()
