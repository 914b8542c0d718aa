"""Whom one of a study's group analyses takes, whether it tests maps, places or reliability."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from glmfmri.design.group.formula import parse_formula
from glmfmri.design.group.misfit import related_subjects
from glmfmri.engine.cohort import Cohort, SubjectMap
from glmfmri.errors import GlmfmriError, InputError, listing
from glmfmri.group.covariates import dataset_table, session_labels
from glmfmri.group.options import GroupTable
from glmfmri.group.planned import covariates, rows_of
from glmfmri.group.table import subject_labels, unpadded_label
from glmfmri.io.entities import spell
from glmfmri.notices import Notice
from glmfmri.runs.exclusion import figures_of


class Selection:
    """The offered `members` whose subjects have a row in an analysis's table, if it needs one.

    `notices` are the cohort's, and then those on the table. `covariates` explains `of_trials`.
    `name` is that of a table [groups.NAME], since a study's other analyses may need no row.
    """

    def __init__(
        self,
        cohort: Cohort,
        options: GroupTable,
        members: Sequence[SubjectMap],
        of_trials: Collection[str] = (),
        name: str = "",
    ) -> None:
        self.cohort, self.members, self.notices = cohort, members, [*cohort.notices]
        self.table = covariates(options, cohort.tables, cohort.dataset, of_trials)
        if self.table is None:  # the model is still warned of the families in participants.tsv
            with suppress(GlmfmriError):
                people = rows_of(dataset_table(cohort.dataset, ()), {m.subject for m in members})
                if labels := subject_labels(people):
                    self.notices += related_subjects(people, labels, parse_formula(options.formula))
        elif (labels := subject_labels(self.table)) is not None:
            known, source = set(map(unpadded_label, labels)), self.table.attrs["source"]
            lacking = {m.subject: None for m in members if unpadded_label(m.subject) not in known}
            self.members = [member for member in members if member.subject not in lacking]
            if not self.members:
                raise InputError(
                    f"{source} has a row for none of {listing(lacking, 5)}. Its labels are "
                    f"{listing(labels, 5)}. Spell them as the subjects' folders are."
                )
            if lacking:
                why = f"the analysis {name!r} needs {source}, which" if name else source
                text = f"Left out, as {why} has no row for them: {listing(lacking, 30)}."
                self.notices.append(Notice("subjects_left_out", text))

    def rows(self, members: Sequence[SubjectMap]) -> pd.DataFrame | None:
        """The table's rows for some of the members, with the figures of the runs behind those.

        A row that is of one session has the figures of that session's runs.
        """
        if self.table is None:
            return None
        table = rows_of(self.table, {member.subject for member in members})
        if not (names := table.attrs.get("figures")):
            return table
        used = {spell(run["entities"]) for member in members for run in member.saved.study.inputs}
        runs = [run for run in self.cohort.excluded.runs if spell(run.entities) in used]
        summaries, rows = self.cohort.tables.options("summaries"), []
        subjects = map(unpadded_label, subject_labels(table) or ())
        sessions = map(unpadded_label, session_labels(table) or [""] * len(table))
        for subject, session in zip(subjects, sessions, strict=True):
            own = [run for run in runs if unpadded_label(run.entities["sub"]) == subject]
            if session and any("ses" in run.entities for run in own):
                own = [run for run in own if unpadded_label(run.entities["ses"]) == session]
            rows.append(figures_of(own, summaries) if own else {})
        return table.assign(**{k: [row.get(names[k], np.nan) for row in rows] for k in names})
