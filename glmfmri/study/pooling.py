"""Choose the saved results that may enter the group level, and refuse those that are outdated."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from glmfmri.engine.cohort import Cohort, Excluded, SubjectMap
from glmfmri.engine.current import Judge, refuse_outdated
from glmfmri.engine.layout import subject_manifests
from glmfmri.engine.recorded import recorded_facts
from glmfmri.engine.registry import get_step
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.group.comparable import with_the_same_weights, with_too_few_events
from glmfmri.io.bids.dataset import Dataset
from glmfmri.io.entities import spell
from glmfmri.notices import Notice
from glmfmri.results.aside import ResultFolder
from glmfmri.results.provenance import Provenance
from glmfmri.results.saved import Saved, read_manifest
from glmfmri.runs.exclusion import Rules
from glmfmri.study.displaced import is_pooled_otherwise
from glmfmri.study.ledger import SHARED_INPUT_OPTIONS, Ledger
from glmfmri.study.level import Level
from glmfmri.study.model import StudyModel, with_needs
from glmfmri.study.present import known_facts, present_unit
from glmfmri.study.screening import RunLog, exclusion_notices, read_logs
from glmfmri.study.units import is_selected
from glmfmri.version import __version__

_RUN_AGAIN = "Run the participant level again"
_RUN_FIRST = "Run the participant level first, with the same output folder."


def gather_cohort(level: Level) -> Cohort:
    """The finished jobs that the model selects, of the level's participants or else of all.

    Each unit is screened again by the present rules. It raises, and names whom to refit, unless
    every job that is left is current and agrees with those that it will be pooled with.
    """
    layout, out, model = level.layout, level.out.absolute(), level.model
    jobs, logs, notices = _find_results(level)
    rules, judge = _rules_of(model, logs), Judge()
    units, included, excluded, reasons = [], list[Saved](), list[Saved](), []
    for name in dict.fromkeys([*jobs, *logs]):
        units.append(unit := present_unit(level, rules, jobs[name], logs[name]))
        subject = f"sub-{unit.entities['sub']}"
        if all(run.excluded_by for run in unit.verdicts) and (unit.verdicts or not jobs[name]):
            excluded += jobs[name]
            continue
        included += jobs[name]
        ledger = Ledger(unit, model, layout.raw.root, out)
        for saved in jobs[name]:
            reasons.append((subject, judge.why_outdated(saved, known_facts(ledger, saved))))
        if not jobs[name]:
            reasons.append((subject, "they were excluded by a rule that no longer applies"))
    notices += exclusion_notices(units, rules)
    refuse_outdated(reasons, _RUN_AGAIN)
    if not included:
        raise OptionError("\n".join(["The exclusions would leave out everyone.", *notices]))
    _require_alike(included)
    for step in model.steps:
        done = {spell(saved.entities) for saved in included if saved.step == step}
        if lacking := sorted({spell(saved.entities) for saved in included} - done):
            text = f"Left out of the {get_step(step).title.lower()}, as they have no such results"
            notices.append(Notice("subjects_left_out", f"{text}: {listing(lacking, 30)}."))
    maps, too_few = _offered_maps(included, rules, notices)
    runs = [run for unit in sorted(units, key=lambda unit: unit.name) for run in unit.verdicts]
    left_out = Excluded(rules, runs, excluded, too_few)
    return Cohort(model, layout.raw.root, included, maps, notices, left_out)


def _find_results(
    level: Level,
) -> tuple[dict[str, list[Saved]], dict[str, list[RunLog]], list[str]]:
    """By unit, the finished jobs and the logs, and notices of who has none.

    A subject without results is an error if the level names its participants.
    """
    layout, out, model = level.layout, level.out.absolute(), level.model
    labels = model.subjects(level.participants)
    subjects = dict.fromkeys(labels or sorted({*layout.raw.subjects(), *Dataset(out).subjects()}))
    jobs, logs = defaultdict[str, list[Saved]](list), defaultdict[str, list[RunLog]](list)
    gone, unfinished = set[str](), []
    every = [read_manifest(path) for label in subjects for path in subject_manifests(out, label)]
    if strays := [saved.manifest for saved in every if "sub" not in saved.entities]:
        raise InputError(
            f"{strays[0]} lies among a subject's results, but glmfmri run did not make it. Move "
            f"it and its maps out of the study's output folder. {_RUN_AGAIN} if it replaced any."
        )
    traces: list[Saved | RunLog] = [*every, *read_logs(out)]
    for earlier in traces:
        entities, name = earlier.entities, spell(earlier.entities)
        if entities["sub"] not in subjects or not is_selected(entities, model.input):
            continue
        if level.has_left(entities):
            gone.add(name)
        elif isinstance(earlier, RunLog):
            logs[name].append(earlier)
        elif earlier.step not in model.steps and model.stated.keys() & earlier.study.stated.keys():
            continue  # its table has left the model file
        elif ResultFolder(earlier.folder, earlier.job).finished():
            jobs[name].append(earlier)
        elif not model.input.excludes(entities):
            unfinished.append(name)
    # A log without results is of an excluded unit, or of sessions that are now pooled otherwise.
    for name in logs.keys() - jobs.keys():
        log = logs[name][0]
        of_subject = (saved for saved in every if saved.entities["sub"] == log.entities["sub"])
        is_replaced = any(is_pooled_otherwise(saved.entities, log.entities) for saved in of_subject)
        if is_replaced or not all(run.excluded_by for run in log.runs):
            del logs[name]
    seen = {name.partition("_")[0] for name in (*jobs, *logs, *unfinished)}
    seen |= {f"sub-{s.entities['sub']}" for s in every if not is_selected(s.entities, model.input)}
    wanted = (f"sub-{label}" for label in subjects if not model.input.excludes({"sub": label}))
    missing = [name for name in wanted if name not in seen]
    if labels and (who := [*missing, *unfinished]):
        raise InputError(f"{listing(who)} has no finished maps in {out}. {_RUN_FIRST}")
    if not jobs and every and not (unfinished or gone):
        raise InputError(
            f"No results in {out} have the task, session or space that is asked for. It holds "
            f"{listing(sorted({spell(saved.entities) for saved in every}), 5)}."
        )
    reasons = {
        "have no results": [name for name in missing if layout.raw.has(name[4:])],
        "are unfinished, or have lost a file": unfinished,
        "are no longer in the dataset": sorted(gone),
    }
    notices: list[str] = [
        Notice("subjects_left_out", f"Left out, as they {why}: {listing(who, 30)}.")
        for why, who in reasons.items()
        if who
    ]
    if not jobs:
        raise InputError("\n".join([f"{out} holds no finished maps. {_RUN_FIRST}", *notices]))
    return jobs, logs, notices


def _rules_of(model: StudyModel, logs: Mapping[str, list[RunLog]]) -> Rules:
    """With no model file and no [exclude], the rules are those of the participant level."""
    earlier = [log.rules for of_unit in logs.values() for log in of_unit]
    if model.has("exclude") or model.stated or not earlier:
        return model.options("exclude")
    if any(dict(rules) != dict(earlier[0]) for rules in earlier):
        raise InputError(
            "The subjects were analysed under different [exclude] rules. Give the model file with "
            "--model."
        )
    return earlier[0]


def _require_alike(jobs: Sequence[Saved]) -> None:
    """Jobs that will be pooled must agree in their version, their options and those files."""
    versions = [saved.record(Provenance).version for saved in jobs]
    if len(set(versions)) > 1:
        odd = {_subject(j): v for j, v in zip(jobs, versions, strict=True) if v != __version__}
        raise InputError(
            f"Subjects were analysed by different versions of glmfmri, whose results may differ: "
            f"{listing(sorted(set(versions)))}. This is {__version__}. {_RUN_AGAIN} for "
            f"{listing(odd, 50)}."
        )
    by_kind = defaultdict(list)
    for saved in jobs:
        scope = {key: label for key, label in saved.entities.items() if key not in ("sub", "ses")}
        shared = _shared_settings(saved)
        values = {name: was.text for name, was in recorded_facts(saved).items() if name in shared}
        by_kind[spell(scope), saved.step].append((saved, values))
    for (task, _), alike in by_kind.items():
        _require_one_model(task, alike)


def _require_one_model(name: str, alike: Sequence[tuple[Saved, Mapping[str, str]]]) -> None:
    """Raise unless all these jobs have the same text for each setting."""
    for key in dict.fromkeys(key for _, settings in alike for key in settings):
        values = [(_subject(saved), settings.get(key)) for saved, settings in alike]
        usual = Counter(value for _, value in values).most_common(1)[0][0]
        if odd := {subject: value for subject, value in values if value != usual}:
            raise InputError(
                f"For {name}, {listing(odd, 50)} were fitted under another model: {key} is "
                f"{next(iter(odd.values()))}, and {usual} for the rest. {_RUN_AGAIN} for "
                "everyone, or choose subjects with --participant-label."
            )


def _shared_settings(saved: Saved) -> dict[str, Any]:
    """Those in which subjects must agree, by names such as `model.smooth`."""
    tables = saved.study.settings
    names = [table for step in with_needs(saved.step) for table in get_step(step).tables]
    settings = {f"{name}.{key}": v for name in names for key, v in tables.get(name, {}).items()}
    settings.pop("model.mesh", None)  # each subject may have a surface of their own
    return settings | {f"input.{key}": tables["input"].get(key) for key in SHARED_INPUT_OPTIONS}


def _subject(saved: Saved) -> str:
    return f"sub-{saved.entities['sub']}"


def _offered_maps(
    jobs: Sequence[Saved], rules: Rules, notices: list[str]
) -> tuple[list[SubjectMap], list[SubjectMap]]:
    """The maps that can be tested together, and those that rest on too few events."""
    by_name: dict[str, list[SubjectMap]] = defaultdict(list)
    for saved in jobs:
        settings = _shared_settings(saved)
        for offer in get_step(saved.step).offers(saved):
            offered = SubjectMap(saved, offer, settings | {"expression": offer.expression})
            by_name[f"{spell(offered.entities)}: {offer.name}"].append(offered)
    maps: list[SubjectMap] = []
    too_few: list[SubjectMap] = []
    for name, alike in by_name.items():
        expressions = [(m.saved, {"expression": repr(m.offer.expression)}) for m in alike]
        _require_one_model(name, expressions)
        few = with_too_few_events(name, alike, jobs, rules, notices)
        too_few += few
        left_out = {member.saved for member in few}
        enough = [member for member in alike if member.saved not in left_out]
        maps += with_the_same_weights(name, enough, notices)
    return maps, too_few
