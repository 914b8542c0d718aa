"""Do one unit's steps, skipping those whose inputs and settings are as they were."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from glmfmri.analyses.fit.contrasts import share_contrasts
from glmfmri.analyses.fit.job import fit_to_folder
from glmfmri.errors import GlmfmriError, OutputError
from glmfmri.io.entities import Entities
from glmfmri.options import Options
from glmfmri.parallel import Progress, no_progress
from glmfmri.study.prepare import prepare
from glmfmri.study.results import Outcome
from glmfmri.study.settings import Settings
from glmfmri.study.store import StepFolder, fingerprint, saved_steps
from glmfmri.study.units import Unit


@dataclass(frozen=True)
class Job:
    """All that a worker needs. Calling it never raises for a fault in the unit's data."""

    unit: Unit
    settings: Settings
    out: Path
    report: bool = True
    """Whether a page will be drawn, which may be worth a second reading of a run."""

    @cached_property
    def folders(self) -> dict[str, StepFolder]:
        """The steps that are asked for, in order, with fingerprints from before any reading."""
        unit, tables = self.unit, self.settings.as_tables()
        inputs = [asdict(run) for run in unit.runs]
        timing = self.settings.input.tr, self.settings.input.start_time
        data = fingerprint(inputs, timing, tables["confounds"])
        prints = {"fit": fingerprint(data, tables["model"], tables["contrasts"])}
        if graph := self.settings.graph:
            from glmfmri.study.stats_model.participant import depends_on

            prints["fit"] = fingerprint(prints["fit"], depends_on(unit, graph))
        if trials := self.settings.trials:
            model = trials.model_from(self.settings.model).model_dump(mode="json")
            prints["betas"] = fingerprint(data, model, tables["trials"])
        if decoding := self.settings.decoding:
            prints["decode"] = fingerprint(prints["betas"], tables["decoding"], _files(decoding))
        record = {"entities": unit.entities, "settings": tables, "inputs": inputs}
        return {
            step: StepFolder(
                self.out / unit.folder, f"{unit.name}_{step}", record | {"fingerprint": digest}
            )
            for step, digest in prints.items()
        }

    @property
    def pending(self) -> list[str]:
        return [step for step, folder in self.folders.items() if folder.current() is None]

    def __call__(self, progress: Progress = no_progress) -> Outcome:
        try:
            return self._run(progress)
        except Exception as error:  # one subject's fault, whatever it is, must not stop the rest
            return self.fail(explain(error))

    def fail(self, reason: str) -> Outcome:
        """Results of other inputs or settings would now pass for current, so they go."""
        with suppress(OutputError):
            if not self._lacks_only_series and [
                s for s in self.pending if self.folders[s].retire()
            ]:
                reason += " The earlier results, which were out of date, have been removed."
        return Outcome(self.unit.entities, "failed", reason)

    @property
    def _lacks_only_series(self) -> bool:
        """Users drop large inputs once they have results, which stay as valid as they were."""
        fit = self.folders["fit"]
        then = (
            (fit.read_manifest() or {}).get("provenance", {}).get("study", {}).get("settings", {})
        )
        same = all(then.get(t) == fit.record["settings"][t] for t in ("model", "confounds"))
        same = same and then.get("graph") == fit.record["settings"].get("graph")
        return same and not all(run.bold.exists() for run in self.unit.runs)

    def _run(self, progress: Progress) -> Outcome:
        if not self.unit.runs:
            for entities, _, folder in saved_steps(self.out, self.unit.entities):
                if entities == self.unit.entities:
                    folder.retire()
            return Outcome(self.unit.entities, "excluded")
        pending = self.pending
        notices = self._retire_superseded() if pending and not self._lacks_only_series else []
        steps = {"fit": self._fit, "betas": self._betas, "decode": self._decode}
        for step in pending:
            notices += steps[step](progress)
        return self._outcome(pending, notices)

    def _fit(self, progress: Progress) -> Iterable[str]:
        plan = prepare(self.unit, self.settings).plan()
        self.folders["fit"].record["censored"] = {
            name: (int((~design.kept).sum()), len(design.kept))
            for name, design in zip(self.unit.run_names, plan.designs, strict=True)
        }
        nodes = None
        if graph := self.settings.graph:
            from glmfmri.study.stats_model.participant import SubjectNodes

            nodes = SubjectNodes(self.unit, graph, plan)
        return fit_to_folder(
            plan,
            nodes.request if nodes else share_contrasts(self.settings.contrasts, plan.designs),
            self.folders["fit"],
            prefix=f"{self.unit.name}_",
            run_prefixes=self.unit.run_prefixes,
            report=self.report,
            also=nodes.write if nodes else None,
            progress=progress,
        ).notices

    def _betas(self, progress: Progress) -> Iterable[str]:
        from glmfmri.analyses.trials.job import betas_to_folder

        trials = self.settings.trials
        assert trials is not None
        plan = prepare(
            self.unit, self.settings, trials.model_from(self.settings.model)
        ).trial_plan()
        folder, prefix = self.folders["betas"], self._trials_prefix
        return betas_to_folder(plan, trials, folder, prefix=prefix, progress=progress).notices

    @property
    def _trials_prefix(self) -> str:
        return f"{self.unit.name}_desc-trials_"

    def _decode(self, progress: Progress) -> Iterable[str]:
        """From the saved patterns, so that it is the same however long ago they were made."""
        from glmfmri.analyses.decoding.fit import read_patterns, read_trials
        from glmfmri.analyses.decoding.job import decode_to_folder

        options = self.settings.decoding
        assert options is not None
        saved, prefix = self.folders["betas"], self._trials_prefix
        names = (saved.read_manifest() or {}).get("files", ())
        (image,) = [n for n in names if n.startswith(f"{prefix}betas.") and not n.endswith(".json")]
        betas, table = saved.path / image, saved.path / f"{prefix}trials.tsv"
        return decode_to_folder(
            read_patterns(betas, read_trials(table, options)),
            options,
            self.folders["decode"],
            prefix=f"{self.unit.name}_",
            mask=options.mask,
            atlas=options.atlas,
            progress=progress,
            inputs={"betas": betas, "table": table},
        ).notices

    def _retire_superseded(self) -> list[str]:
        """An earlier model's other steps, and its maps pooled the other way, go with its maps."""
        own, gone = self.unit.entities, []
        for entities, step, folder in saved_steps(self.out, own):
            dropped = entities == own and step not in self.folders
            repooled = ("ses" in entities) != ("ses" in own) and _pooled(entities) == _pooled(own)
            with suppress(OutputError, FileNotFoundError):  # another session's job may be at it
                gone += [folder.job] if (dropped or repooled) and folder.retire() else []
        return ["Removed results that an earlier model gave and this one does not."] if gone else []

    def _outcome(self, steps: list[str], notices: list[str]) -> Outcome:
        saved = self.folders["fit"].current() or {}
        contrasts = saved.get("contrasts", {})
        censored = saved.get("study", {}).get("censored", {})
        return Outcome(
            self.unit.entities,
            "done" if steps else "unchanged",
            steps=tuple(steps),
            censored={name: (lost, volumes) for name, (lost, volumes) in censored.items()},
            missing=tuple(name for name, found in contrasts.items() if not found["runs"]),
            notices=tuple(dict.fromkeys(notices)),
        )


def explain(error: BaseException) -> str:
    if isinstance(error, GlmfmriError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer --jobs, a smaller mask or a larger machine."
    return f"Unexpected {type(error).__name__}: {error}. Please report this."


def _pooled(entities: Entities) -> dict[str, str]:
    return {key: value for key, value in entities.items() if key != "ses"}


def _files(options: Options) -> list[Any]:
    return [value for _, value in options if isinstance(value, Path)]
