"""The group level of a BIDS study: one model for each task, space and first-level contrast."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses.group.fit import plan_group
from glmfmri.analyses.group.job import (
    GroupRequest,
    GroupSummary,
    describe_group,
    request_group,
    write_group,
)
from glmfmri.analyses.group.options import GroupOptions
from glmfmri.analyses.group.sources import NATIVE_SPACES
from glmfmri.analyses.group.table import load_table, loose, subject_labels
from glmfmri.design.group.design import MEAN
from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import DesignError, InputError, NotEstimableError, listing
from glmfmri.io.entities import spell
from glmfmri.io.grayordinates import Structure
from glmfmri.io.meshes import mesh_for
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import OutputFolder
from glmfmri.results.maps import contrast_stem
from glmfmri.results.names import file_labels
from glmfmri.study.results import merge_notices
from glmfmri.study.store import saved_steps

_RERUN = "Run the participant level first, with the same output folder."


@dataclass(frozen=True, repr=False)
class StudyGroup:
    """`models` are by entities and first-level contrast, as in "task-faces_space-MNI: face"."""

    out: Path
    models: dict[str, GroupSummary]
    notices: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<StudyGroup: {listing(self.models, 4)}; in {self.out}>"


@dataclass(frozen=True)
class _Effect:
    """A subject's map of one contrast, and the first-level settings behind it."""

    subject: str
    entities: tuple[tuple[str, str], ...]
    """Apart from the subject and session."""
    contrast: str
    path: Path
    settings: dict[str, Any]


def run_group(
    bids_dir: Path,
    out: Path,
    options: GroupOptions | None = None,
    participant_labels: Iterable[str] | None = None,
    progress: Progress = no_progress,
    is_wanted: Callable[[dict[str, str]], bool] = lambda entities: True,
) -> StudyGroup:
    """Test the finished subjects of `out`, and put the results in place of those in `out/group`."""
    bids_dir, out, options = Path(bids_dir), Path(out), options or GroupOptions()
    effects, notices = finished_effects(bids_dir, out, participant_labels, is_wanted)
    if options.table is None and (parse_formula(options.formula).columns or options.blocks):
        options = options.model_copy(update={"table": bids_dir / "participants.tsv"})
    table = None if options.table is None else load_table(options.table)
    effects, of_table = _in_table(effects, table)
    requests, of_models = _requests(effects, table, options)
    with OutputFolder(out / "group", job="group").transaction() as files:
        models = {}
        for (entities, contrast), request in requests.items():
            start, own = spell(dict(entities)), [key for key in requests if key[0] == entities]
            labels = file_labels(
                [
                    *(key[1] for key in own),
                    *(name for key in own for name in requests[key].hypotheses),
                ]
            )
            prefixes = f"{start}_", f"{start}_contrast-{labels[contrast]}_desc-model_"
            chosen = with_mesh(options, dict(entities).get("hemi"))
            summary = write_group(files, request, chosen, labels, *prefixes, progress)
            models[f"{start}: {contrast}"] = summary
        described = list(zip(requests.values(), models.values(), strict=True))
        notices += [
            *of_table,
            *of_models,
            *merge_notices({k: [*m.notices] for k, m in models.items()}),
        ]
        files.provenance = describe_group(options, described) | {"notices": notices}
        files.provenance["first_level"] = {each.contrast: each.settings for each in effects}
    return StudyGroup(out / "group", models, tuple(notices))


def finished_effects(
    bids_dir: Path,
    out: Path,
    labels: Iterable[str] | None,
    is_wanted: Callable[[dict[str, str]], bool],
) -> tuple[list[_Effect], list[str]]:
    if not bids_dir.is_dir():
        raise InputError(f"{bids_dir} is not a folder. Give the raw BIDS dataset.")
    asked = [f"sub-{str(label).removeprefix('sub-')}" for label in labels or ()]
    present = {
        path.name for root in (bids_dir, out) for path in root.glob("sub-*") if path.is_dir()
    }
    effects: list[_Effect] = []
    missing: list[str] = []
    unfinished = []
    for subject in dict.fromkeys(asked) or sorted(present):
        steps = saved_steps(out, {"sub": subject.removeprefix("sub-")})
        fits = [(entities, folder) for entities, step, folder in steps if step in ("fit", "decode")]
        for entities, folder in (fit for fit in fits if is_wanted(fit[0])):
            if manifest := folder.read_manifest():
                effects += _effects(entities, folder.path, manifest)
            else:
                unfinished.append(spell(entities))
        if not fits:
            (unfinished if any((out / subject).rglob("*.*")) else missing).append(subject)
    reasons = {"have no results": missing, "are unfinished, or have lost a file": unfinished}
    notices = [
        f"Left out, as they {why}: {listing(who, 30)}." for why, who in reasons.items() if who
    ]
    if asked and notices:
        raise InputError(
            f"{listing([*missing, *unfinished])} has no finished maps in {out}. {_RERUN}"
        )
    if not effects:
        raise InputError(f"{out} holds no finished maps of a t contrast. {_RERUN}")
    return effects, notices


def _effects(entities: dict[str, str], folder: Path, manifest: dict[str, Any]) -> Iterator[_Effect]:
    """The t contrasts of a fit, or the searchlight of a decoding."""
    provenance, start = manifest["provenance"], f"{spell(entities)}_"
    tables = provenance["study"]["settings"]
    names, maps = ["model", "confounds"], {}
    if manifest["job"].endswith("_fit"):
        for name, found in provenance["contrasts"].items():
            if found["kind"] == "t":
                maps[name] = contrast_stem(start, found["label"], "effect"), found["expression"]
    else:
        names += ["trials", "decoding"]
        maps["searchlight accuracy"] = f"{start}desc-searchlight_stat-aboveChance_statmap", None
    settings = {f"{name}.{key}": value for name in names for key, value in tables[name].items()}
    settings["input.pool_sessions"] = tables["input"].get("pool_sessions")
    shared = tuple(item for item in entities.items() if item[0] not in ("sub", "ses"))
    for name, (stem, expression) in maps.items():
        for file in manifest["files"]:
            if file.startswith(f"{stem}.") and not file.endswith(".json"):
                own = settings | {"expression": expression}
                yield _Effect(f"sub-{entities['sub']}", shared, name, folder / file, own)


def _in_table(
    effects: list[_Effect], table: pd.DataFrame | None
) -> tuple[list[_Effect], list[str]]:
    if table is None or (labels := subject_labels(table)) is None:
        return effects, []
    known = set(map(loose, labels))
    lacking = dict.fromkeys(each.subject for each in effects if loose(each.subject) not in known)
    kept = [each for each in effects if each.subject not in lacking]
    if not kept:
        raise InputError(
            f"{table.attrs['source']} has a row for none of {listing(lacking, 5)}. Its labels are "
            f"{listing(labels, 5)}. Spell them as the subjects' folders are."
        )
    notice = f"Left out, as {table.attrs['source']} has no row for them: {listing(lacking, 30)}."
    return kept, [notice] if lacking else []


def _requests(
    effects: list[_Effect], table: pd.DataFrame | None, options: GroupOptions
) -> tuple[dict[tuple[Any, str], GroupRequest], list[str]]:
    """Every model that can be fitted. The others are notices, unless there is none."""
    models = defaultdict(list)
    for effect in effects:
        models[effect.entities, effect.contrast].append(effect)
    everyone, requests, refused = dict.fromkeys(each.subject for each in effects), {}, []
    for (entities, contrast), own in models.items():
        name, subjects = f"{spell(dict(entities))}: {contrast}", {each.subject for each in own}
        require_one_model(name, own)
        try:
            notices = space_notices(dict(entities))
            if options.method == "mixed" and own[0].settings["expression"] is None:
                raise DesignError("A searchlight has no variances. Use the method 'ols' for it.")
            plan = plan_group([each.path for each in own], _rows_of(table, subjects), options)
            request = request_group(plan, options)
        except (DesignError, NotEstimableError) as error:
            refused.append(f"{name} has no group model. {error}")
            continue
        if lacking := [subject for subject in everyone if subject not in subjects]:
            notices.append(f"Left out, as they have no such map: {listing(lacking, 30)}.")
        hypotheses = {
            contrast if term == MEAN else f"{contrast}: {term}": hypothesis
            for term, hypothesis in request.hypotheses.items()
        }
        requests[entities, contrast] = replace(
            request, hypotheses=hypotheses, notices=(*notices, *request.notices)
        )
    if not requests:
        raise DesignError(refused[0])
    return requests, refused


def require_one_model(name: str, effects: Sequence[_Effect]) -> None:
    for key in dict.fromkeys(key for effect in effects for key in effect.settings):
        values = [repr(effect.settings.get(key)) for effect in effects]
        usual = Counter(values).most_common(1)[0][0]
        if odd := {e.subject: v for e, v in zip(effects, values, strict=True) if v != usual}:
            raise InputError(
                f"For {name}, {listing(odd)} were fitted under another model: {key} is "
                f"{next(iter(odd.values()))}, and {usual} for the rest. Run the participant level "
                "again for everyone, or choose subjects with --participant-label."
            )


def space_notices(entities: dict[str, str]) -> list[str]:
    if entities.get("space") in NATIVE_SPACES:
        raise DesignError("Each subject has a space of their own. Fit them in a template's space.")
    if "space" not in entities:
        return ["The maps name no template. The results hold only if all subjects are aligned."]
    return ["Each hemisphere is corrected on its own."] if "hemi" in entities else []


def _rows_of(table: pd.DataFrame | None, subjects: set[str]) -> pd.DataFrame | None:
    """The others have been named already."""
    if table is None or (labels := subject_labels(table)) is None:
        return table
    wanted = set(map(loose, subjects))
    return table.loc[[loose(label) in wanted for label in labels]]


def with_mesh(options: GroupOptions, hemisphere: str | None) -> GroupOptions:
    if hemisphere is None or len(options.mesh) != 2:
        return options
    nowhere = np.empty(0, int)
    part = Structure("CortexRight" if hemisphere == "R" else "CortexLeft", nowhere, nowhere)
    return options.model_copy(update={"mesh": (mesh_for(part, [part], options.mesh),)})
