"""Tell whether a subject's saved results still match the model and the dataset.

What cannot be checked has not changed: an input that is merely absent is no obstacle.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from glmfmri.errors import GlmfmriError
from glmfmri.io.bids.layout import BidsLayout, open_layout
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.bids.selection import Selection
from glmfmri.io.entities import comparable, parse_entities, spell
from glmfmri.results.aside import replaced_sources
from glmfmri.results.provenance import Input, InputFile, Record
from glmfmri.results.saved import Saved
from glmfmri.study.ledger import SHARED_INPUT_OPTIONS
from glmfmri.study.model import StudyModel
from glmfmri.study.stamps import files_by_role, stamps_of
from glmfmri.study.tables import options_of, plain_values
from glmfmri.study.units import find_work

_VERSIONS = ("desc", "rec", "proc", "echo")
_NOT_IN_MAPS = ("threshold",)


def changed_setting(saved: Saved, model: StudyModel) -> str | None:
    """The first option that the model sets, or that its file has stopped setting, otherwise.

    Other options may have been given as flags, which need not be repeated for the group level.
    """
    then, is_asked = saved.study.settings, saved.step in model.steps
    used = model.used_by(saved.step) if is_asked else {}
    now = {table: plain_values(each) for table, each in (used | {"input": model.input}).items()}
    unset = [option for option in _once_stated(saved, model) if option[0] != "contrasts"]
    for table, key in (*model.given(), *unset):
        if table == "input" and key not in SHARED_INPUT_OPTIONS:
            continue
        if table not in now or table in _NOT_IN_MAPS or key not in now[table]:
            continue
        defaults = {} if table == "contrasts" else plain_values(options_of(table)())
        if now[table][key] != (was := then.get(table, {}).get(key, defaults.get(key))):
            return f"{key} is {now[table][key]!r}, but was {was!r}"
    for run in saved.study.inputs:
        if model.input.excludes(run["entities"]) or not model.input.includes(run["entities"]):
            return f"{spell(run['entities'])} is now left out, but was used"
        named = parse_entities(Path(run["bold"]).name)
        for key in _VERSIONS:
            label, was = getattr(model.input, key), named.get(key, "none")
            if label and comparable(key, label) != comparable(key, was):
                return f"{key} is {label!r}, but was {was!r}"
    return "the results that they were made from have changed" if replaced_sources(saved) else None


def _once_stated(saved: Saved, model: StudyModel) -> list[tuple[str, str]]:
    return [option for file in model.stated for option in saved.study.stated.get(file, ())]


class _RunFiles(Record):
    bold: Input = None
    events: Input = None


class _Runs(Record):
    runs: tuple[_RunFiles, ...] = ()


@dataclass(frozen=True)
class InputsNow:
    """The dataset as it is now, as far as it can be seen."""

    given: Path
    derivatives: Any

    @cached_property
    def layout(self) -> BidsLayout | None:
        with suppress(GlmfmriError):
            return open_layout(self.given, self.derivatives)
        return None

    @property
    def dataset(self) -> Path:
        return self.layout.raw.root if self.layout else self.given

    def change(self, saved: Saved, model: StudyModel, left_out: Collection[str]) -> str | None:
        """How the inputs differ from those that the job read. The runs `left_out` do not count."""
        present = {spell(run.entities): run for run in self._present_runs(saved, model)}
        for index, run in enumerate(saved.study.inputs):
            found = present.pop(spell(run["entities"]), None)
            of_model = {role: run.get(role, ()) for role in ("extra_tables", "regions")}
            files = asdict(found) | of_model if found else run
            for role in _changed_roles(saved, index, files):
                return f"their {role.replace('_', ' ').replace('bold', 'series')} changed"
        unused = [
            name for name, run in present.items() if run.bold.exists() and name not in left_out
        ]
        return f"{unused[0]} was not used" if unused else None

    def _present_runs(self, saved: Saved, model: StudyModel) -> tuple[RunFiles, ...]:
        """The job's runs as the participant level would find them now, if it can."""
        chosen = dict(saved.study.settings["input"])
        for table, key in _once_stated(saved, model):
            if table == "input":
                chosen[key] = getattr(model.input, key)
        chosen["mask"] = model.input.mask or chosen["mask"]
        chosen["exclude"] = (*chosen["exclude"], *model.input.exclude)
        if self.layout is None:
            return ()
        units = find_work(self.layout, [saved.entities["sub"]], Selection(**chosen), False).units
        runs = next((unit.runs for unit in units if unit.entities == saved.entities), ())
        names = {Path(run["bold"]).name for run in saved.study.inputs}
        return runs if any(run.bold.name in names for run in runs) else ()


def _changed_roles(saved: Saved, index: int, files: dict[str, Any]) -> Iterator[str]:
    if saved.study.stamps:
        then = saved.study.stamps[index]
        for role, stamps in stamps_of(files).items():
            if any(stamp is not None and stamp not in then.get(role, ()) for stamp in stamps):
                yield role
        return
    # The first release saved only the size and time of series and events. Times count if the
    # series has kept its own, which a copy of the dataset does not.
    for run in saved.record(_Runs).runs[index : index + 1]:
        paths, has_times = files_by_role(files), False
        for role, was in (("bold", run.bold), ("events", run.events)):
            if isinstance(was, InputFile) and paths.get(role) and paths[role][0].is_file():
                now = was.model_copy(update={"path": paths[role][0]})
                if now.path.stat().st_size != was.bytes or (has_times and now.has_changed):
                    yield role
                has_times = not now.has_changed
