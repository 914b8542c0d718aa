"""A unit that has been analysed, as the model and the dataset would give it now.

The group level needs neither the preprocessed data nor the participant level's flags. So what
cannot be found is taken from the unit's log, and what is not asked for anew stays as it was.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from glmfmri.engine.facts import USED, Fact, Facts
from glmfmri.engine.recorded import recorded_facts
from glmfmri.errors import GlmfmriError
from glmfmri.io.bids.dataset import Dataset
from glmfmri.io.bids.layout import BidsLayout, open_layout
from glmfmri.io.entities import has_entities, parse_entities, spell
from glmfmri.options import changed
from glmfmri.results.provenance import StudyRecord
from glmfmri.results.saved import Saved
from glmfmri.runs.exclusion import BY_NAME, Rules, RunMeasures
from glmfmri.study.ledger import Ledger
from glmfmri.study.level import Level
from glmfmri.study.model import StudyModel
from glmfmri.study.screening import RunLog, measure_runs, screened
from glmfmri.study.tables import OPTION_TABLES, options_of
from glmfmri.study.units import Unit, find_work, with_own_files

_VERSIONS = ("desc", "rec", "proc", "echo")


def visible_layout(bids_dir: Path, derivatives: Any) -> BidsLayout:
    """The dataset with its derivatives, or alone if those cannot be found."""
    with suppress(GlmfmriError):
        return open_layout(bids_dir, derivatives)
    return BidsLayout(raw := Dataset(bids_dir), raw, from_fmriprep=False)


def present_unit(level: Level, rules: Rules, jobs: Sequence[Saved], logs: list[RunLog]) -> Unit:
    """The unit that has these `jobs` and `logs`, with a verdict on each run that is known."""
    layout, model = level.layout, level.model
    earlier: StudyRecord | RunLog = jobs[0].study if jobs else logs[0]
    selection, strategy = (_carried_over(model, table, earlier) for table in ("input", "confounds"))
    unit = Unit(earlier.entities, ())
    used = [run for saved in jobs for run in saved.study.inputs]
    series = {Path(run["bold"]).name for run in used}
    for candidate in find_work(layout, [unit.entities["sub"]], selection, named=False).units:
        # Once the derivatives are deleted, raw images may be found under the same entities.
        is_other = series and series.isdisjoint(run.bold.name for run in candidate.runs)
        is_raw = layout.images is layout.raw and is_other
        if candidate.entities == unit.entities and earlier.settings and not is_raw:
            unit = candidate
    known = {spell(run["entities"]): RunMeasures(entities=run["entities"]) for run in used}
    known |= {spell(run.entities): run for log in logs for run in log.runs}
    readable = [run.entities for run in unit.runs if run.confounds and run.confounds.exists()]
    for run in measure_runs(unit, model, strategy, logs):
        if run.entities in readable or spell(run.entities) not in known:
            known[spell(run.entities)] = run
    measures = []
    for _, run in sorted(known.items()):
        was_named = run.excluded_by == BY_NAME and not earlier.settings
        verdict = BY_NAME if was_named or selection.excludes(run.entities) else None
        is_pooled = "ses" in run.entities and "ses" not in unit.entities
        is_lost = layout.has_lost_run(run.entities) or (is_pooled and layout.has_lost(run.entities))
        if selection.includes(run.entities) and not is_lost:
            measures.append(run.model_copy(update={"excluded_by": verdict}))
    unit = screened(unit, model, measures, rules)
    return with_own_files(unit, strategy.extra_tables, model.region_patterns)


def known_facts(ledger: Ledger, saved: Saved) -> Facts:
    """Those of a job's facts that the group level knows as they are now.

    They are its runs and their files, the options that the model sets, and those that the same
    model file has stopped setting. Other options may have been flags of the participant level.
    """
    model, recorded = ledger.model, recorded_facts(saved)
    asked, known = {*model.given(), *_once_stated(model, saved.study)}, {}
    for name, fact in ledger.facts(saved.step).items():
        topic, _, key = name.partition(".")
        if topic == "contrasts":
            is_known = True
        elif topic in OPTION_TABLES and (topic, key) in asked:
            # An option that came with a later version than the job matters once it is changed.
            is_known = name in recorded or bool(changed(model.options(topic), [key]))
        else:
            is_known = topic not in (*OPTION_TABLES, "glmfmri") and name in recorded
        if is_known and topic != "threshold":  # the subjects' thresholds do not reach the group
            known[name] = fact
    if "contrasts" in model.used_by(saved.step):
        once_asked = (f"contrasts.{key}" for topic, key in asked if topic == "contrasts")
        known |= {k: Fact(None) for k in once_asked if k in recorded and k not in known}
    return known | _uses_of_runs(ledger, saved)


def _uses_of_runs(ledger: Ledger, saved: Saved) -> Facts:
    """For each run that a job used or should have used, what the model makes of it now.

    It may leave the run out, or ask for another series of it, such as another echo.
    """
    uses = {spell(run["entities"]): Fact("left out") for run in saved.study.inputs}
    for verdict in ledger.unit.verdicts:
        if not verdict.excluded_by:
            uses[spell(verdict.entities)] = Fact(USED)
        elif spell(verdict.entities) in uses:
            uses[spell(verdict.entities)] = Fact(f"left out by {verdict.excluded_by}")
    asked = {key: label for key in _VERSIONS if (label := getattr(ledger.model.input, key))}
    for run in saved.study.inputs:
        named = dict.fromkeys(_VERSIONS, "none") | parse_entities(Path(run["bold"]).name)
        if not has_entities(named, asked):
            uses[spell(run["entities"])] = Fact(f"wanted as {spell(asked)}")
    return uses


def _once_stated(model: StudyModel, earlier: StudyRecord | RunLog) -> list[tuple[str, str]]:
    return [option for file in model.stated for option in earlier.stated.get(file, ())]


def _carried_over(model: StudyModel, table: str, earlier: StudyRecord | RunLog) -> Any:
    """A table's options as they were, but for what the model sets or has stopped setting."""
    unset = {key for topic, key in _once_stated(model, earlier) if topic == table}
    then = {k: v for k, v in earlier.settings.get(table, {}).items() if k not in unset}
    now = model.options(table).given()
    if "exclude" in now:
        now["exclude"] = (*then.get("exclude", ()), *now["exclude"])
    return options_of(table)(**then | now)
