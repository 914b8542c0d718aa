"""A commented model file that names a dataset's own conditions."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.design import DesignOptions, cells
from glmfmri.design.events import KIND, clean_events
from glmfmri.design.response_times import likely_source
from glmfmri.design.rows import entity_of
from glmfmri.errors import GlmfmriError, InputError, OptionError, OutputError, listing
from glmfmri.glm.expressions import quote
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.series import open_series
from glmfmri.io.tables import read_events
from glmfmri.notices import as_notice
from glmfmri.results.names import file_labels
from glmfmri.study.participant_level import ParticipantLevel

_MOST_FILES, _MOST_CONDITIONS = 200, 24
_SMOOTHING_MM = 4, 8
_NO_MODULATORS = ("onset", "duration", "trial_type")

_TEMPLATE = """\
# A glmfmri model. Times are in seconds. Remove the # before a setting to use it.
# Check it with: glmfmri run BIDS_DIR OUT participant --model THIS_FILE --dry-run

[input]
{inputs}

[model]
{about_events}
# hrf = "spm"  # or "auto", "spm+derivative", "glover", "fir(20, 2)". If set, [trials] keeps it too
high_pass = 128
{model}

# Conditions from any events columns, in place of those above.
# [conditions]
# hit = "trial_type == 'go' and correct == 1"
# afterError = "previous.correct == 0"

[confounds]
motion = {motion}
# tissue = ["csf", "white_matter"]
# compcor = 5  # up to this many components, with their cosines
# censor_fd = 0.9  # leave out volumes with more framewise displacement, in mm

# Rules that leave out runs and subjects. OUT/group/quality.tsv says whom they took.
# [exclude]
# max_mean_fd = 0.5  # in mm
# max_censored = 0.25  # a share of the run's volumes

[contrasts]
# NAME = "EXPRESSION". A list of expressions is an F test.
{contrasts}

# How the subjects' own maps are thresholded. The default is a false discovery rate of 5%.
# [threshold]
# threshold = "bonferroni"

# Regions, whose mean effects are tested. Other tables can name one as their mask.
# [regions]
# spheres = {{ fusiform = [42, -54, -18, 10] }}  # x, y, z and the radius, in mm

# A response pattern for each trial, from unsmoothed data.
# [trials]
# method = "ridge"  # or "lsa", "lss"

# Decode the conditions from those patterns, holding out one run at a time.
# [decoding]
# permutations = 1000
# searchlight = 8  # radius in mm

# The manual has further tables: [between_subjects] decodes across subjects, [rsa] compares
# patterns with models, [encoding] predicts voxels from features, and [connectivity] fits PPI.

# For: glmfmri run BIDS_DIR OUT group --model THIS_FILE
[group]
# formula = "group + age"  # columns of participants.tsv; by default the mean alone
permutations = 5000
fwe = "cluster"  # family-wise error by cluster mass

# Any number of further analyses, each with its results in OUT/group/NAME.
# [groups.adults]
# subjects = "age >= 18"
# sided = "positive"
# permutations = 5000
# fwe = "cluster"
"""


def write_starter(study: ParticipantLevel, path: Path) -> list[str]:
    """Write the file, never over another, and return the conditions that it names."""
    tasks = sorted({unit.entities["task"] for unit in study.work.units})
    if len(tasks) > 1:
        raise OptionError(f"A model is for one task. Choose --task from {listing(tasks)}.")
    runs = [run for unit in study.work.units for run in unit.runs]
    survey = _Survey(runs, study.model.model.condition_column)
    counts, conditions, notices = survey.counts, survey.conditions, survey.hints
    counted = ", ".join(f"{as_toml(c)} ({counts[c]})" for c in conditions[:_MOST_CONDITIONS])
    about = (re.sub(r"[\x00-\x1f\x7f]", " ", line) for line in [f"Events: {counted}", *notices])
    has_confounds = any(run.confounds for run in runs)
    text = _TEMPLATE.format(
        inputs="\n".join(_inputs(study, runs)),
        about_events="\n".join(f"# {line}" for line in about),
        model="\n".join(_model(runs[0], survey)),
        motion="6  # or 0, 12, 24" if has_confounds else "0  # no confounds files were found",
        contrasts="\n".join(_contrasts(conditions)),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}. Give -o a new name.") from None
    return conditions


class _Survey:
    """What the runs' events hold, when `column` names their conditions."""

    def __init__(self, runs: Sequence[RunFiles], column: str | None) -> None:
        self.column, self.counts, self.response_time = column, Counter[str](), ""
        numeric, notices, errors = list[str](), list[str](), []
        for path in islice(dict.fromkeys(run.events for run in runs if run.events), _MOST_FILES):
            try:
                table = read_events(path)
                # A table of several runs is surveyed whole. The dry run says how to select from it.
                others = [key for key in cells.headers(table) if entity_of(key) and key != column]
                options = DesignOptions(condition_column=column, duration=0, ignore_columns=others)
                events = clean_events(table, options, notices)
            except GlmfmriError as error:
                errors.append(str(error))
                continue
            self.counts.update(events.labels)
            if not self.response_time and (likely := likely_source(events)):
                self.response_time = likely[0]
            numeric += [name for name in events.table if _varies(events.table, name)]
        if not self.counts:
            raise InputError(errors[0] if errors else "The runs have no events files. Add them.")
        self.conditions = cells.in_natural_order(self.counts)
        self.hints = [text for text in notices if as_notice(text).code == "one_condition"][:1]
        self.modulators = [name for name in dict.fromkeys(numeric) if name != column]


def _varies(table: Any, name: str) -> bool:
    try:
        values = cells.numbers(table, KIND, list(table.columns).index(name))
    except InputError:
        return False
    return name not in _NO_MODULATORS and len(np.unique(values[np.isfinite(values)])) > 1


def _inputs(study: ParticipantLevel, runs: Sequence[RunFiles]) -> Iterator[str]:
    first = runs[0]
    grid = {key: first.geometry[key] for key in ("space", "res", "den") if key in first.geometry}
    given = study.model.input.model_dump(mode="json", include=study.model.input.model_fields_set)
    chosen = given | grid | ({} if "task" in given else {"task": first.entities["task"]})
    yield from (f"{key} = {as_toml(value)}" for key, value in chosen.items() if value is not None)
    if "exclude" not in chosen:
        example = "_".join(f"{k}-{v}" for k, v in first.entities.items() if k != "task")
        yield f"# exclude = {as_toml([example])}"
    if len({run.entities.get("ses") for run in runs}) > 1 and "pool_sessions" not in chosen:
        yield "# pool_sessions = true  # one set of maps for all of a subject's sessions"


def _model(run: RunFiles, survey: _Survey) -> Iterator[str]:
    conditions, response_time = survey.conditions, survey.response_time
    if (grid := open_series(run.bold).grid) is not None:
        voxel = float(np.mean(grid.voxel_mm))
        width = int(np.clip(round(2 * voxel), *_SMOOTHING_MM))
        yield f"smooth = {width}  # FWHM in mm, proposed for voxels of {voxel:.2g} mm; 0 for none"
    if survey.column is not None:
        yield f"condition_column = {as_toml(survey.column)}"
    yield f"# conditions = {as_toml(conditions[:_MOST_CONDITIONS])}  # the rest join the baseline"
    if response_time:
        yield "# Slower conditions pass for stronger ones, unless time on task is modelled:"
        yield f"# response_time = {as_toml(response_time)}"
    if numeric := survey.modulators:
        yield f"# Columns of numbers, which can be modulators: {as_toml(numeric)}"
        example = sorted(numeric, key=lambda name: name == response_time)[:1]
        yield f"# modulators = {as_toml(example)}  # or CONDITION:COLUMN"


def _contrasts(conditions: list[str]) -> list[str]:
    shown = conditions[:_MOST_CONDITIONS]
    spelt = {name: name if name.isidentifier() else quote(name) for name in shown}
    active = "" if shown == conditions else "# "  # with none, every condition is tested
    labels = file_labels(shown)
    lines = [f"{active}{labels[name]} = {as_toml(spelt[name])}" for name in shown]
    if len(shown) > 1:
        name = f"{shown[0]} - {shown[1]}"
        label = file_labels([*shown, name])[name]
        difference = as_toml(f"{spelt[shown[0]]} - {spelt[shown[1]]}")
        lines.append(f"{'' if len(shown) == 2 else '# '}{label} = {difference}")
    return lines


def as_toml(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
