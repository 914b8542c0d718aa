"""The tiny project with all the steps and kinds of input that a study can have, and a variant."""

import numpy as np
import pandas as pd

from tests.study.project import MODEL, UNITS, Project, save_slabs

FULL_MODEL = MODEL | {
    "model": {"noise": "ols", "event_tables": "inputs/ratings/*.tsv"},
    "comparison": {"models": {"rated": {"modulators": ["rating"]}, "brief": {"duration": 0}}},
    "items": {"item": "trial_type", "first": "run=1"},
    "reliability": {"across": "run", "subjects": "session == 'a'"},
    "summaries": {"liking": "rating"},
    "groups": {
        "aged": MODEL["groups"]["aged"],
        "clever": {"formula": "iq", "maps": ["faces"], "covariates": "inputs/scores.tsv"},
        "keen": {"formula": "liking", "maps": ["faces"]},
        "single": {"rows": "trials", "formula": "rating + (1 | participant_id)"},
    },
    "variants": {
        "redrawn": {"regions": {"atlas": "inputs/redrawn.nii.gz"}, "contrasts": {"tools": "tool"}}
    },
}
"""The variant takes some jobs over, builds others on the saved fit, and does the rest anew."""


class FullProject(Project):
    """Too slow for the tests that try one change each, which use a plain `Project`."""

    patterns = Project.patterns | {
        "event table": "inputs/ratings/sub-02*run-1*.tsv",
        "covariates": "inputs/scores.tsv",
        "variant's atlas": "inputs/redrawn.nii.gz",
    }

    @classmethod
    def grown_from(cls, project):
        """Add the further inputs and tables to a project. Nothing is run."""
        inputs, rng = project.home / "inputs", np.random.default_rng(2)
        save_slabs(inputs / "redrawn.nii.gz", 1, 2, 2, 2, 2)
        (inputs / "ratings").mkdir()
        for subject, session in UNITS:
            for run in (1, 2):
                path = inputs / f"ratings/sub-{subject}_ses-{session}_run-{run}_ratings.tsv"
                pd.DataFrame({"rating": rng.normal(size=8)}).to_csv(path, sep="\t", index=False)
        scores = "".join(f"sub-0{k}\t{iq}\n" for k, iq in enumerate([104, 91, 120, 99], 1))
        (inputs / "scores.tsv").write_text(f"participant_id\tiq\n{scores}")
        grown = cls(project.home, project.tables)
        for table, options in FULL_MODEL.items():
            grown.set(table, options)
        return grown
