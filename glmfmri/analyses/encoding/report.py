"""An encoding model in a report: its figure and its methods text."""

from collections.abc import Iterator

from glmfmri.analyses.encoding.analysis import STEP, EncodingRecord
from glmfmri.analyses.encoding.compute import size_of_chance
from glmfmri.engine.chapter import saved_map_blocks
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.errors import counted, listing
from glmfmri.report.page import Block, Note, Section
from glmfmri.table import Table


def prediction_section(result: SavedResult, place: OnPage) -> Section:
    """The scores in words, the maps of R² and its parts where they stand out, and the tables."""

    def blocks() -> Iterator[Block]:
        _, headline, *tables = STEP.summary(result)
        yield Note(str(headline), "lead")
        chance = size_of_chance(result.output("r_squared"))
        caption = f"R² above {chance:.2g}, the size of its lowest values. This is not a test."
        yield from saved_map_blocks(result, "r_squared", place, chance, caption, figure="fit")
        for role in result.saved.roles.values():
            if role.label and role.name != "r_squared":
                yield from saved_map_blocks(result, role.name, place, chance, f"{role.label}.")
        yield from (table for table in tables if isinstance(table, Table))

    return Section("Prediction", blocks)


def encoding_sentences(record: EncodingRecord) -> Iterator[str]:
    options, model = record.options, record.model
    shaped = f"convolved with the response '{model.hrf}'"
    if options.delays:
        shaped = f"delayed by {listing((f'{delay:g}' for delay in options.delays), 30)} s"
    yield (
        f"The encoding model had {counted(record.features, 'feature')} for each "
        f"{'event' if record.is_per_event else 'volume'}, {shaped}."
    )
    drift = {"polynomial": "polynomial drift, ", "none": ""}.get(model.drift)
    if drift is None:
        drift = f"cosine drift (cutoff {model.high_pass:g} s), " if model.high_pass else ""
    yield (
        f"Each run's {drift}mean and any confounds were projected out of the data and the "
        f"regressors{', which were then scaled to unit variance' if options.standardize else ''}."
    )
    if options.alpha:
        yield f"Each series was fitted by ridge regression with a penalty of {options.alpha:g}."
    else:
        yield (
            "Each series was fitted by ridge regression. Its penalty was chosen among 25 by "
            "cross-validation within the training runs, with a prior learnt from all series."
        )
    if options.groups:
        yield (
            f"The feature groups {listing(options.groups, 30)} had penalties of their own (banded "
            f"ridge), from {max(options.candidates, len(options.groups) + 1)} candidate balances."
        )
    yield f"R² and correlation were measured on held-out runs, in {max(record.folds)} folds."
    if options.partition:
        yield (
            "A group's unique variance was R² less that of a model without it, and the rest was "
            "shared. Its score for group tests was the correlation of a model of its features "
            "alone, from which the other groups' had been projected out within each fold."
        )
    if record.correlates_forward:
        yield (
            "The correlation for group tests predicted each fold with weights from the earlier "
            "folds only, which makes its null distribution symmetric."
        )
