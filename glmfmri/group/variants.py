"""Set a study's group results beside those of its variants."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.engine.cohort import Cohort, CohortJob, CohortStep
from glmfmri.engine.layout import MAIN
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.registry import get_step
from glmfmri.engine.step import OnPage
from glmfmri.errors import InputError
from glmfmri.group.options import GroupTable
from glmfmri.group.places.step import PlacesStep
from glmfmri.group.places.wording import each_test, place_names
from glmfmri.group.record import GroupRecord, GroupResult
from glmfmri.io.entities import spell
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Map, Tsv, write_outputs
from glmfmri.results.provenance import Provenance, describe_software
from glmfmri.results.saved import Saved

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter

KEYS = ["analysis", "scope", "measure", "test"]
"""The columns that name a test. Its rows have a `variant`, and a `region` unless it is of maps."""
_OF_PLACES = ["subjects", "effect", "ci_low", "ci_high", "t", "F", "p", "p_fwe", "p_fdr"]
COLUMNS = ["variant", *KEYS, "region", *_OF_PLACES, "surviving", "correlation", "overlap"]


@dataclass(frozen=True)
class VariantsPlan:
    """By name, the finished group jobs of the main model and of each variant, and its changes."""

    jobs: Mapping[str, Sequence[Saved]]
    changes: Mapping[str, str]

    @property
    def each_job(self) -> list[tuple[str, Saved]]:
        """Every job, with the name of its variant."""
        return [(variant, saved) for variant, jobs in self.jobs.items() for saved in jobs]


class VariantsRecord(Provenance):
    changes: dict[str, str]
    """What each variant sets, in the words of a model file."""
    shares: list[tuple[tuple[str, ...], str, list[str]]]
    """For each test of the main model's maps: its `KEYS`, its map of shares and any meshes."""


class _MapTest(NamedTuple):
    """One test of maps under one variant."""

    saved: Saved
    result: GroupResult

    def survives(self, space: Space) -> np.ndarray:
        """(columns,): ±1 where it survives, 0 where it does not, and NaN where it is not tested."""
        return np.sign(space.to_columns(self.saved.path(self.result.inference.files["z"])))

    def z(self, space: Space) -> pd.Series:
        return pd.Series(self.saved.values(f"{self.result.inference.start}_stat-z_statmap", space))


class VariantsStep(CohortStep[VariantsPlan, pd.DataFrame, VariantsRecord]):
    title = "Variants"
    options = GroupTable
    record = VariantsRecord

    def jobs(self, cohort: Cohort) -> Iterable[CohortJob[VariantsPlan]]:
        """It reads no subject's results. A study asks for its `job` when the others are done."""
        return ()

    def job(self, plan: VariantsPlan) -> CohortJob[VariantsPlan]:
        """It is out of date as soon as any group job of the main model or a variant is replaced."""
        sources = [(saved, name) for _, saved in plan.each_job for name in saved.files]
        return CohortJob(plan, sources, list(plan.changes.items()))

    def compute(self, plan: VariantsPlan, progress: Progress = no_progress) -> pd.DataFrame:
        """The rows of the tests at places. Maps are compared as their shares are written."""
        parts = [rows for name, saved in plan.each_job for rows in _tests_at_places(name, saved)]
        return pd.concat(parts) if parts else pd.DataFrame()

    def write(
        self, plan: VariantsPlan, result: pd.DataFrame, out: Transaction, progress: Progress
    ) -> VariantsRecord:
        tests, rows, shares = _tests_of_maps(plan), [], []
        labels = file_labels({f"variants {analysis}" for analysis, *_ in tests})
        for done, (key, versions) in enumerate(tests.items()):
            progress("Comparing the variants", done, len(tests))
            agreement: dict[str, dict[str, float]] = {}
            if main := versions.get(MAIN):
                space = main.saved.space_of(main.result.inference.files["z"])
                agreement, share = _agreement(versions, space)
                label = labels[f"variants {key[0]}"]
                stem = f"{main.result.inference.start}_desc-{label}_stat-share_statmap"
                about = {"Description": "Share of the distinct results in which it survives"}
                write_outputs(out, space, [Map(stem, share, about, name=stem)])
                meshes = main.saved.record(GroupRecord).options.mesh
                shares.append((key, stem + space.extension, [*map(str, meshes)]))
            for variant, (_, test) in versions.items():
                counts = {"subjects": test.subjects, "surviving": test.inference.surviving}
                names = {"variant": variant, **dict(zip(KEYS, key, strict=True))}
                rows.append(names | counts | agreement.get(variant, {}))
        table = pd.concat([pd.DataFrame(rows), result]).reindex(columns=COLUMNS)
        table = table.astype({"subjects": "Int64", "surviving": "Int64"}).replace("", None)
        write_outputs(out, Space(np.zeros(0, bool)), [Tsv("variants", table, name="variants")])
        return VariantsRecord(**describe_software(), changes=dict(plan.changes), shares=shares)

    def findings(self, saved: Saved) -> Iterator[str]:
        names = ", ".join(saved.record(VariantsRecord).changes)
        yield f"variants.tsv sets these results beside those of the variants {names}."

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.group.variants_chapter import variants_chapter

        return variants_chapter(saved, place)


def _tests_at_places(variant: str, saved: Saved) -> Iterator[pd.DataFrame]:
    """The rows of each test that a job made in regions, pairs or other named places."""
    if isinstance(step := get_step(saved.step), PlacesStep):
        result = SavedResult(saved)
        about = {"analysis": result.record.name, "scope": spell(saved.study.entities)}
        for _, title, rows in each_test(step.tests_of(result), step.apart):
            names = about | {"measure": step.title, "test": title, "region": place_names(rows)}
            yield rows[_OF_PLACES].assign(variant=variant, **names)


def _tests_of_maps(plan: VariantsPlan) -> dict[tuple[str, ...], dict[str, _MapTest]]:
    """By its `KEYS`, each test of maps under every variant that has it."""
    tests: dict[tuple[str, ...], dict[str, _MapTest]] = {}
    for variant, saved in plan.each_job:
        record: Any = saved.record(get_step(saved.step).record)
        for model in record.models if isinstance(record, GroupRecord) else ():
            for name, result in model.contrasts.items():
                key = record.name, model.name.partition(":")[0], "Maps", name
                tests.setdefault(key, {})[variant] = _MapTest(saved, result)
    return tests


def _agreement(
    versions: Mapping[str, _MapTest], space: Space
) -> tuple[dict[str, dict[str, float]], np.ndarray]:
    """How each version agrees with the main one, and the share of them in which a column survives.

    The correlation is that of the unthresholded z maps. The overlap is Dice's coefficient
    of what survives. Both are over the columns that the two versions have tested. Columns that
    survive with opposite signs do not agree, and a share is that of the commoner sign. Versions
    with the very same result count once in it: a variant that leaves a test alone is no support.
    """
    main, survivals, agreement, distinct = versions[MAIN], {}, {}, {}
    for variant, test in versions.items():
        with suppress(InputError):  # a variant on another grid cannot be compared by columns
            survivals[variant] = test.survives(space)
    for variant, survives in survivals.items():
        total = np.nansum(np.abs(survives) + np.abs(survivals[MAIN]))
        both = np.sum(survives * survivals[MAIN] > 0)
        agreement[variant] = {"overlap": 2 * both / total if total else np.nan}
        evidence: Any = versions[variant].saved.study.fingerprint
        if not main.result.inference.conjunction_of:
            z = versions[variant].z(space)
            agreement[variant]["correlation"] = main.z(space).corr(z)
            evidence = z.to_numpy().tobytes()
        distinct[evidence, survives.tobytes()] = survives
    signs = np.array([*distinct.values()])
    agreeing = np.maximum((signs > 0).sum(axis=0), (signs < 0).sum(axis=0))
    return agreement, agreeing / np.isfinite(signs).sum(axis=0)


STEP = VariantsStep()
