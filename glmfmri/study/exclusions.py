"""Who is excluded from the group level, by the participant level's logs and the present rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from glmfmri.errors import InputError
from glmfmri.io.bids.selection import Selection
from glmfmri.io.entities import Entities, has_entities, spell
from glmfmri.results.saved import Saved
from glmfmri.runs.exclusion import BY_NAME, Rules, RunMeasures
from glmfmri.study.model import StudyModel
from glmfmri.study.screening import RunLog, read_logs


@dataclass(frozen=True)
class Exclusions:
    rules: Rules
    verdicts: dict[str, list[RunMeasures]]
    """Each run with the rule that now leaves it out, by the name of its unit."""
    once_excluded: frozenset[str]
    """The subjects of whom a rule left out a run at the participant level."""

    @classmethod
    def of(cls, out: Path, model: StudyModel, subjects: Sequence[str]) -> "Exclusions":
        """With no model file and no [exclude], the rules are those of the participant level."""
        wanted = set(subjects)
        logs = [
            log
            for log in read_logs(out)
            if log.entities["sub"] in wanted and is_selected(log.entities, model.input)
        ]
        rules = model.options("exclude")
        if logs and not model.has("exclude") and not model.stated:
            rules = logs[0].rules
            if any(dict(log.rules) != dict(rules) for log in logs):
                raise InputError(
                    "The subjects were analysed under different [exclude] rules. Give the model "
                    "file with --model."
                )
        verdicts = {spell(log.entities): _now(log, rules, model.input) for log in logs}
        runs = (run for log in logs for run in log.runs if run.excluded_by not in (None, BY_NAME))
        return cls(rules, verdicts, frozenset(f"sub-{run.entities['sub']}" for run in runs))

    def left_out(self, unit: Entities) -> list[str]:
        return [
            spell(run.entities) for run in self.verdicts.get(spell(unit), ()) if run.excluded_by
        ]

    def excludes(self, unit: Entities) -> bool:
        """Whether none of the unit's runs is left."""
        runs = self.verdicts.get(spell(unit))
        return bool(runs and all(run.excluded_by for run in runs))

    def change(self, saved: Saved) -> str | None:
        """How the runs that the rules now keep differ from those that a job used."""
        if (runs := self.verdicts.get(spell(saved.entities))) is None:
            return "[exclude] has not been applied to their runs" if self.rules.judge_runs else None
        used = {spell(run["entities"]) for run in saved.study.inputs}
        broken = [run for run in runs if run.excluded_by and spell(run.entities) in used]
        return f"a run that was used now breaks {broken[0].excluded_by}" if broken else None


def _now(log: RunLog, rules: Rules, selection: Selection) -> list[RunMeasures]:
    named = {"excluded_by": BY_NAME}
    runs = [r.model_copy(update=named) if selection.excludes(r.entities) else r for r in log.runs]
    return rules.applied_to(runs)


def is_selected(entities: Entities, selection: Selection) -> bool:
    """Whether a unit has the task, session and space that are asked for."""
    asked = selection.filters | {
        key: (label,)
        for key in ("space", "res", "den", "cohort")
        if (label := getattr(selection, key))
    }
    return all(
        any(has_entities(entities, {key: label}) for label in labels)
        for key, labels in asked.items()
        if key in entities
    )
