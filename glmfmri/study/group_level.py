"""The group level, on the saved subjects that a study's settings select."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from glmfmri.errors import InputError
from glmfmri.io.bids.dataset import Dataset
from glmfmri.io.entities import Entities, has_entities, spell
from glmfmri.parallel import Progress, no_progress
from glmfmri.study.settings import Settings, given_options
from glmfmri.study.store import saved_steps
from glmfmri.study.study_group import StudyGroup, run_group


def run_group_level(
    bids_dir: Path,
    out: Path,
    settings: Settings,
    participants: Iterable[str] | None = None,
    progress: Progress = no_progress,
) -> StudyGroup:
    """Maps that were made under other settings than the given ones are refused."""
    labels = [str(label).removeprefix("sub-") for label in participants or ()]
    labels = settings.graph.chosen(labels) if settings.graph else labels
    for subject in labels or Dataset(out).subjects():
        for entities, step, folder in saved_steps(out, {"sub": subject}):
            manifest = folder.read_manifest() if step == "fit" else None
            if manifest and _is_selected(entities, settings):
                _check_saved(manifest["provenance"]["study"], settings)
    is_wanted = partial(_is_selected, settings=settings)
    if graph := settings.graph:
        from glmfmri.study.stats_model.dataset import run_dataset_nodes

        return run_dataset_nodes(bids_dir, out, graph, settings.group, labels, progress, is_wanted)
    return run_group(bids_dir, out, settings.group, labels, progress, is_wanted)


def _is_selected(entities: Entities, settings: Settings) -> bool:
    selection = settings.input
    asked = selection.filters | {
        key: (label,) for key in ("space", "res", "den") if (label := getattr(selection, key))
    }
    return not selection.excludes(entities) and all(
        any(has_entities(entities, {key: label}) for label in labels)
        for key, labels in asked.items()
        if key in entities
    )


def _check_saved(saved: dict[str, Any], settings: Settings) -> None:
    now, then, selection = settings.as_tables(), saved["settings"], settings.input
    given = [
        (t, key) for t in ("model", "confounds") for key in given_options(getattr(settings, t))
    ]
    if settings.graph and not settings.model.high_pass:  # the file is silent, so a flag may not be
        given.remove(("model", "high_pass"))
    given += [("contrasts", name) for name in settings.contrasts]
    given += [("input", key) for key in ("tr", "start_time", "pool_sessions")]
    differences = [
        f"{key} is {now[table][key]!r}, but was {then[table].get(key)!r}"
        for table, key in given
        if now[table][key] != then[table].get(key)
        and (table != "input" or key in selection.model_fields_set)
    ]
    differences += [
        f"{spell(run['entities'])} is now left out, but was used"
        for run in saved["inputs"]
        if selection.excludes(run["entities"]) or not selection.includes(run["entities"])
    ]
    if differences:
        raise InputError(
            f"The maps of {spell(saved['entities'])} are out of date: {differences[0]}. Run the "
            "participant level again with these settings."
        )
