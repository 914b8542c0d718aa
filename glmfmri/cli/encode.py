"""`glmfmri encode`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import create_model

from glmfmri.analyses.encoding.methods import headline
from glmfmri.analyses.encoding.options import NOT_FOR_ENCODING, EncodingOptions
from glmfmri.analyses.encoding.plan import open_without_task, plan_encoding, refuse_event_options
from glmfmri.analyses.encoding.step import STEP
from glmfmri.cli.inputs import Inputs, Out, refuse_mispaired
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_lines, print_notices, progress_display
from glmfmri.errors import OptionError, counted
from glmfmri.options import Options
from glmfmri.runs.model import Model


def _flags_of(options: type[Options], without: Sequence[str]) -> Any:
    fields: dict[str, Any] = {
        name: (each.annotation, each)
        for name, each in options.model_fields.items()
        if name not in without
    }
    return create_model(f"{options.__name__}Flags", __base__=Options, **fields)


ModelFlags: Any = _flags_of(Model, NOT_FOR_ENCODING)
EncodingFlags: Any = _flags_of(EncodingOptions, ["groups"])


@Parameter(name="*", group="Inputs")
@dataclass(frozen=True, kw_only=True)
class EncodingInputs(Inputs):
    events: Annotated[list[Path], Parameter(consume_multiple=True, show_default=False)] = field(
        default_factory=list
    )
    """Events tables, in the order of the runs, if the features describe events."""

    def _events(self, bold: Sequence[Path]) -> list[Any]:
        return super()._events(bold) if self.events else [None] * len(bold)


def encode(
    *bold: Path,
    out: Out,
    features: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    groups: Annotated[list[str] | None, Parameter(consume_multiple=True, group="Features")] = None,
    inputs: EncodingInputs | None = None,
    no_report: NoReport = False,
    options: Annotated[
        EncodingFlags | None, Parameter(name="*", group="Features", consume_multiple=True)
    ] = None,
    flags: Annotated[
        ModelFlags | None, Parameter(name="*", group="Model", consume_multiple=True)
    ] = None,
) -> None:
    """Predict each voxel from many features by ridge regression, and score it on held-out runs.

    Parameters
    ----------
    bold
        The runs of one subject.
    features
        A table or .npy file for each run, with a row for each volume and a column for each feature.
    groups
        Groups of features with a penalty of their own: NAME=PATTERN,PATTERN for each.
    """
    started, inputs = monotonic(), inputs or EncodingInputs()
    chosen = EncodingOptions(**options.given() if options else {}, groups=_groups(groups or []))
    model = Model(**flags.given() if flags else {})
    if features and len(features) == len(bold):
        refuse_mispaired(bold, features, "--features")
    with results_in(out, "encode", no_report) as folder:
        with progress_display() as progress:
            runs = open_without_task(inputs.runs(bold), inputs.mask, model)
            plan = plan_encoding(runs, features, chosen)
            refuse_event_options(plan)
            print_notices(plan.notices)
            _, record = STEP.run(plan, folder, progress)
        print_notices(notice for notice in record.notices if notice not in plan.notices)
        done = f"Fitted {counted(record.regressors, 'regressor')} in {monotonic() - started:.1f} s."
        print_lines([done, headline(record), f"The results are in {out}"])


def _groups(texts: Sequence[str]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, tuple[str, ...]] = {}
    for text in texts:
        name, _, patterns = text.partition("=")
        if not (name and patterns):
            raise OptionError(f"Cannot read --groups {text!r}. Write it as in 'words=w2v_*'.")
        groups[name] = (*groups.get(name, ()), *patterns.split(","))
    return groups
