"""What every analysis declares, and the one driver that its function, command and study share.

An analysis states its `inputs` and `keywords`, checks them in `plan`, and in `compute` returns a
`Result` that lists its outputs. All else has a default that follows from those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Protocol,
    TypeVar,
)

from glmfmri.engine.current import record_files
from glmfmri.engine.interface import Flag as Flag
from glmfmri.engine.interface import Interface
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.engine.registry import REGISTRY
from glmfmri.engine.result import Result
from glmfmri.errors import warn_of
from glmfmri.io.memory import require_memory
from glmfmri.options import Options
from glmfmri.parallel import Progress, no_progress
from glmfmri.report.finding import Finding
from glmfmri.results.folder import OutputFolder, Transaction
from glmfmri.results.provenance import Provenance, describe_software
from glmfmri.results.saved import Saved
from glmfmri.runs.record import RunsRecord, data_methods
from glmfmri.table import Table

if TYPE_CHECKING:
    from glmfmri.io.regions import Regions
    from glmfmri.report.brains import Scene
    from glmfmri.report.page import Chapter, Section
    from glmfmri.runs.model import Model
    from glmfmri.runs.plan import Plan
    from glmfmri.runs.run import OpenRun

PlanType = TypeVar("PlanType")
ResultType = TypeVar("ResultType")
RecordType = TypeVar("RecordType", bound=Provenance)
MakePlan = Callable[[Sequence["OpenRun"], Any, "Model"], "Plan"]
"""Makes a plan of some runs, their mask and their model."""


class Tables(Protocol):
    """A study's model, as far as a step may know it."""

    def options(self, table: str) -> Any:
        """The options of a table, or their defaults if the model lacks it."""

    def has(self, table: str) -> bool: ...


class Subject(Protocol):
    """One subject's runs of one task, as a study offers them to a step."""

    tables: Tables
    run_prefixes: list[str]
    """How the names of each run's own files start."""
    has_report: bool
    """Whether its page will be drawn. If not, no series is read for a figure's sake."""

    def plan_runs(self, model: "Model", make: MakePlan = ...) -> "Plan":
        """Open the runs with their confounds, and `make` a plan of them and their mask."""

    def contrasts(self, plan: "Plan") -> Any:
        """The study's contrasts, as a fit's `Request`, read against these runs' designs."""

    def check_sides(self, *choices: str | None) -> None:
        """Raise if a choice of trials, such as run=1,2, would mean other runs for this subject."""

    def resolve_regions(self, regions: "Regions") -> "Regions":
        """The regions with this subject's files in place of their patterns."""

    def saved(self, step: str) -> Saved | None:
        """A step's current results. They are None if it has yet to be done, as in a dry run."""

    def plan_of(self, step: str) -> Any:
        """Another step's plan, from which its results can be foreseen."""


@dataclass(frozen=True)
class OnPage:
    """What a chapter needs to know of the page that it is on."""

    title: str
    home: Path
    """The page's folder, from which links start."""
    scene: "Callable[[], Scene | None]"
    """Gives the mask and mean image that the same subject's maps are drawn on."""


class Step(Interface, ABC, Generic[PlanType, ResultType, RecordType]):
    """An analysis. Making its plan runs every check; `compute` then does the work."""

    title: ClassVar[str]
    options: ClassVar[type[Options]]
    """Those of its table in the model file."""
    result: ClassVar[type[Result] | None] = None
    """What `glmfmri.load` gives back: what `compute` returns, or else a kind of `SavedResult`."""
    record: type[RecordType] = Provenance  # type: ignore[assignment]
    """What its manifest holds."""
    memory_remedy: ClassVar[str] = "Use a smaller mask or fewer runs, or ask for more memory."

    # What an analysis defines. Only `plan` and `compute` have no default.

    @abstractmethod
    def plan(self, inputs: Any, keywords: Any) -> PlanType:
        """Run every check that needs no voxel of a series. A dry run computes nothing."""

    @abstractmethod
    def compute(self, plan: PlanType, progress: Progress = no_progress) -> ResultType:
        """Do the work, and write nothing."""

    def rehearse(self, plan: PlanType) -> PlanType:
        """For a dry run, the plan after any checks that `work` makes before it computes."""
        return plan

    def notices(self, plan: PlanType) -> Sequence[str]:
        """What is said of the plan before the work starts, and in a dry run."""
        return getattr(plan, "notices", ())

    def memory(self, plan: PlanType) -> float:
        """Bytes that the work holds at its peak, beyond those of an idle process."""
        return 0.0

    def main_files(self, plan: PlanType) -> Iterable[str]:
        """Some names that it will write, less the job's entities, so that a clash shows at once."""
        return ()

    def recorded(self, plan: PlanType, result: ResultType) -> Mapping[str, Any]:
        """The fields of its record, beside the software. Its notices default to the result's."""
        return {}

    def summary(self, result: Result) -> Iterable[str | Table]:
        """Sentences and tables for the terminal, the notebook and the report's chapter.

        It may be given a `SavedResult`, so it reads only `result.record` and `result.output`.
        """
        return ()

    def sentences(self, record: RecordType) -> Iterable[str]:
        """Its methods text."""
        return ()

    def methods(self, jobs: Sequence[Saved]) -> str:
        """The methods text of one finished job, or of several subjects' jobs together."""
        record = jobs[0].record(self.record)
        if not isinstance(record, RunsRecord):
            return " ".join(self.sentences(record))
        runs = [run for job in jobs for run in job.record(RunsRecord).runs]
        of_data = data_methods(record.model_copy(update={"runs": runs}))
        return " ".join([*of_data, *self.sentences(record)])

    def sections(self, result: SavedResult, place: OnPage) -> Iterable["Section"]:
        """The sections of its chapter. By default one has the summary and the labelled maps."""
        from glmfmri.engine.chapter import standard_blocks
        from glmfmri.report.page import Section

        return [Section("Results", partial(standard_blocks, self, result, place))]

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        """The report of a finished job, from its saved files alone."""
        from glmfmri.engine.chapter import standard_chapter

        return standard_chapter(self, saved, place)

    def hypotheses(self, saved: Saved) -> Iterable[Finding]:
        """A finished job's rows in the table of findings. By default one has its summary."""
        lines = [line for line in self.summary(SavedResult(saved)) if isinstance(line, str)]
        return [Finding("", self.title, " ".join(lines[:3]))] if lines else []

    def scene(self, saved: Saved) -> "Scene | None":
        """A background that the maps of the subject's other steps can be drawn on too."""
        return None

    def load(self, saved: SavedResult) -> Result:
        """The `result` that was saved. By default its fields are filled by their names."""
        kind = self.result or SavedResult
        return kind(saved.saved) if issubclass(kind, SavedResult) else saved.as_result(kind)

    def write(
        self, plan: PlanType, result: ResultType, out: Transaction, progress: Progress
    ) -> RecordType:
        """Stage the result's files, and return the record for the manifest.

        A step defines this only if it makes its outputs as it writes them, to save memory.
        """
        assert isinstance(result, Result)
        result._write(out)
        return result.record

    # The driver.

    @cached_property
    def name(self) -> str:
        """Its name in the registry."""
        home = type(self).__module__.partition(".")[2]
        return next(name for name, entry in REGISTRY.items() if entry.home == home)

    def call(
        self, inputs: Any, keywords: Mapping[str, Any], progress: Progress = no_progress
    ) -> ResultType:
        """What its Python function does: plan, work, and warn of the result's notices."""
        made_from = record_files(inputs, options := self.read_options(keywords))
        result = self.work(self.plan(inputs, options), progress, made_from=made_from)
        warn_of(getattr(result.record if isinstance(result, Result) else result, "notices", ()))
        return result

    def run(
        self, plan: PlanType, folder: OutputFolder, progress: Progress = no_progress, **more: Any
    ) -> tuple[ResultType, RecordType]:
        """Do the work, and put its files in the folder together or not at all.

        `more` are further fields of its record, such as `study`.
        """
        folder.check(folder.prefix + name for name in self.main_files(plan))
        result = self.work_in(plan, folder, progress)
        with folder.transaction() as out:
            record = self.write(plan, result, out, progress)
            out.provenance = record.in_folder(folder.path, **more)
        return result, record

    def work_in(self, plan: PlanType, folder: OutputFolder, progress: Progress) -> ResultType:
        """`work` for a folder. A step defines this if it can build on the result that is there."""
        return self.work(plan, progress)

    def require_memory(self, plan: PlanType) -> None:
        require_memory(self.memory(plan), f"The {self.title.lower()}", self.memory_remedy)

    def work(self, plan: PlanType, progress: Progress = no_progress, **more: Any) -> ResultType:
        """`compute`, unless that needs more memory than there is. A `Result` gains its record."""
        self.require_memory(plan)
        result = self.compute(plan, progress)
        if isinstance(result, Result):
            recorded = {**describe_software(), **self.recorded(plan, result), **more}
            result._made_by(self.name, self.record(**{"notices": result.notices, **recorded}))
        return result


AnyStep = Step[Any, Any, Any]


class SubjectStep(Step[PlanType, ResultType, RecordType]):
    """An analysis that a study does for each subject."""

    needs: ClassVar[tuple[str, ...]] = ()
    """The steps whose saved results it reads."""
    tables: ClassVar[tuple[str, ...]]
    """The tables of the model file in which subjects must agree before their maps are pooled."""

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        """By table, the options that its results depend on, beside the steps that it needs.

        It raises if they do not go together. A path among them counts by the file's content.
        """
        return {name: tables.options(name) for name in self.tables}

    def given_by(self, subject: Subject) -> tuple[Any, Any]:
        """The `inputs` and `keywords` that a study gives it for one subject.

        By default `runs` are opened under [model], `regions` are those of [regions], and each class
        of options is read from the step's own table or else from the first of its `tables` to fit.
        """
        tables, inputs = subject.tables, dict[str, Any]()
        names = {field.name for field in fields(self.inputs)}
        if "runs" in names:
            inputs["runs"] = subject.plan_runs(tables.options("model"))
        if "regions" in names:
            inputs["regions"] = subject.resolve_regions(tables.options("regions").fixed) or None
        offered = [tables.options(name) for name in (REGISTRY[self.name].table, *self.tables)]
        kinds = self.option_classes.values()
        options = [next(table for table in offered if isinstance(table, kind)) for kind in kinds]
        return self.inputs(**inputs), self.keywords(*options)

    def gaps(self, plan: PlanType) -> Mapping[str, str]:
        """What the model names and this subject lacks, and why.

        If every subject lacks something, the model has probably misspelt it, and the study stops.
        """
        return {}

    def lacks_for_report(self, saved: Saved) -> bool:
        """Whether a finished job left out, for want of a report, what doing it again would add."""
        return False

    def missing(self, saved: Saved) -> Sequence[str]:
        """The contrasts that a finished job could not estimate, for the study's summary."""
        return ()

    def fewest_events(self, saved: Saved, offer: Offer) -> int | None:
        """How many events the rarest condition behind an offered map has, if it rests on events."""
        return None

    def offers(self, saved: Saved) -> Iterable[Offer]:
        """The maps that the group level may test: by default, those that the result offered."""
        for file, role in saved.roles.items():
            if role.offer:
                yield Offer(role.offer, file, sided=role.sided)
