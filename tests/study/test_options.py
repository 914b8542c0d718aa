"""Every option of every table changes the images or tables that a study writes, or is refused.

An option that changes them changes the methods text too. The commands' flags are the same
classes. A new option fails here until it is given a trial.
"""

import json
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from glmfmri.engine.reports import of_group, of_subject
from glmfmri.errors import GlmfmriError
from glmfmri.results.saved import digest
from glmfmri.study.tables import OPTION_TABLES, options_of

pytestmark = pytest.mark.long


class With:
    """A value that takes effect beside other options. Without them it must be refused."""

    def __init__(self, value, **others):
        self.value, self.others = value, others


class Given(With):
    """The same, but it is allowed without them, since it applies wherever it can."""


class Refused:
    def __init__(self, value):
        self.value = value


class ShownIn:
    """An option that matters only for other data than these, such as a permission."""

    def __init__(self, file):
        self.file = Path(__file__).parents[1] / file


LOOSE = {"threshold": "uncorrected", "alpha": 0.3}
THRESHOLD = {
    "threshold": "bonferroni",
    "alpha": 0.4,
    "sided": "negative",
    "beyond": Given(0.5, **LOOSE),
    "within_size": Given(5, **LOOSE),
    "min_cluster_size": Given(30, **LOOSE),
    "connectivity": Given(26, **LOOSE),
    "mesh": Refused("nowhere.gii"),
    "peaks_per_cluster": Given(1, peak_distance=1, **LOOSE),
    "peak_distance": Given(1, threshold="uncorrected", alpha=0.5, connectivity=26),
    "across_contrasts": Given(True, alpha=0.4),
    "conjunctions": {"both": ["face", "house"]},
    "permutations": 20,
    "tfce": With(True, permutations=20),
    "cluster_threshold": With(0.2, permutations=20),
    "fwe": With("cluster", permutations=20),
    "seed": With(1, permutations=20),
    "mask": "half.nii",
    "atlas": "atlas.nii",
}
DECODING = {
    "target": "side",
    "groups": "half",
    "classes": ["a=face", "b=house"],
    "train": "run=1",
    "test": "run=1",
    "model": "ridge",
    "auc": Given(True, permutations=5),
    "alpha": 1000,
    "select": 5,
    "centre": False,
    "searchlight": 4,
    "permutations": 5,
    "mesh": Refused("nowhere.gii"),
    "blocks": With("pair", permutations=10),
    "seed": With(1, permutations=10),
    "mask": "half.nii",
    "atlas": "atlas.nii",
    "regions": ShownIn("study/test_regions.py"),
}
TRIALS = {
    "input": {
        **dict.fromkeys(["task", "session", "acq", "ce", "dir", "space", "res"], Refused("x")),
        **dict.fromkeys(["den", "cohort", "seg", "desc", "rec", "proc", "echo"], Refused("x")),
        "run": 1,
        "exclude": "run-1",
        "pool_sessions": ShownIn("study/test_run.py"),
        "pool_tasks": Refused(["t", "x"]),
        "mask": "half.nii",
        "mask_name": Refused("label-GM_mask"),
        "tr": 2.05,
        "start_time": 0,
    },
    "confounds": {
        "motion": 12,
        "tissue": ["csf"],
        "compcor": 1,
        "compcor_mask": Refused("temporal"),
        "censor_fd": 0.5,
        "censor_dvars": Refused(2),
        "censor_before": With(1, censor_fd=0.5),
        "censor_after": With(1, censor_fd=0.5),
        "censor_non_steady": False,
        "extra_tables": Refused("desc-physio_timeseries.tsv"),
    },
    "exclude": dict.fromkeys(
        options_of("exclude").model_fields, ShownIn("study/test_exclusions.py")
    ),
    "model": {
        "hrf": "glover",
        "high_pass": 60,
        "drift": "polynomial",
        "polynomial_degree": With(3, drift="polynomial"),
        "condition_column": "side",
        "conditions": ["face"],
        "define": ["slow=rt > 3"],
        "select_events": "rt > 1",
        "ignore_columns": ["trial_type"],
        "missing_values": Given({"rt": 1}, modulators=["rt"]),
        "duration_column": "rt",
        "duration": 1,
        "missing_duration": ShownIn("runs/test_events_files.py"),
        "allow_overlap": ShownIn("runs/test_events_files.py"),
        "stopped_early": ShownIn("runs/test_events_files.py"),
        "amplitude_column": "rt",
        "modulators": ["rt"],
        "response_time": "rt",
        "orthogonalize": With(True, modulators=["rt"]),
        "onset_shift": 1,
        **dict.fromkeys(
            ["event_tables", "event_key"], ShownIn("study/test_tables_from_elsewhere.py")
        ),
        "confound_columns": ["csf"],
        "noise": "ar1",
        "smooth": 5,
        "parcels": "atlas.nii",
        "mesh": Refused("nowhere.gii"),
        "ridge": 1,
        "scale": "none",
    },
    "trials": {
        "method": "lss",
        "per": "run",
        "trials": ["face"],
        "lags": With([0, 4], method=None),
        "denoise": ShownIn("analyses/test_trials_learnt.py"),
        "smooth": 5,
        "hrf": "glover",
    },
    "reliability": dict.fromkeys(
        options_of("reliability").model_fields, ShownIn("analyses/test_reliability.py")
    ),
    "threshold": THRESHOLD,
    "group": THRESHOLD
    | {
        "formula": "age",
        "subjects": "age > 21",
        "within": {"kind": ["face", "house"]},
        "cells": With(["house", "face"], within={"kind": ["face", "house"]}),
        "within_test": ShownIn("analyses/test_group_within.py"),
        "method": "mixed",
        "equal_variances": Given(True, formula="site"),
        "min_coverage": 1,
        "blocks": With("site", formula="age", permutations=20),
        "in_order": Refused(True),
        "zeros": ShownIn("analyses/test_group.py"),
        "missing_values": ShownIn("analyses/test_group_tables.py"),
        "chance": 0.5,
        "covariates": ShownIn("study/test_tables_from_elsewhere.py"),
        "table": Given("other.tsv", formula="age"),
        "contrasts": {"negative": "-mean"},
        "maps": ["face"],
        "rows": ShownIn("study/test_mixed_study.py"),
    },
    "regions": {
        "atlas": "atlas.nii",
        "names": With("names.tsv", atlas="atlas.nii"),
        "only": With(1, atlas="atlas.nii"),
        "masks": {"half": "half.nii"},
        "spheres": {"other": [6, 6, 3, 4]},
        "functional": {"best": {"parcel": "ball", "contrast": "face", "best": 2}},
    },
    "connectivity": {
        "method": "beta-series",
        "seeds": Refused("x"),
        "interaction": "bold",
        "trials": With(["face"], method="beta-series"),
        "estimates": With("lsa", method="beta-series"),
        "contrasts": {"difference": "face - house"},
    },
    "rsa": {
        "target": "kind",
        "conditions": Given(["a", "b", "c"], target="kind"),
        "distance": "correlation",
        "noise": "diagonal",
        "compare": Given("regression", target="kind", models=["size"]),
        "models": Given(["size"], target="kind"),
        "searchlight": 4,
        "mesh": Refused("nowhere.gii"),
    },
    "items": {
        **dict.fromkeys(["item", "first", "split"], ShownIn("analyses/test_items.py")),
        "second": Refused("run=1"),
        "match": Refused("nowhere"),
    },
    "encoding": {
        "columns": ["rt"],
        "features": ShownIn("study/test_multivariate.py"),
        "per": ShownIn("analyses/test_encoding.py"),
        "delays": [4],
        "groups": {"a": ["rt"], "b": ["size"]},
        "partition": With(True, groups={"a": ["rt"], "b": ["size"]}),
        "candidates": With(3, groups={"a": ["rt"], "b": ["size"]}),
        "alpha": 1000,
        "folds": ShownIn("analyses/test_encoding.py"),
        "standardize": False,
        "weights": False,
        "smooth": 5,
        "hrf": "glover",
    },
    "comparison": {"models": {"plain": {}, "sized": {"modulators": ["size"]}}},
    "decoding": DECODING
    | {"subjects": Refused("run"), "covariates": Refused("rt"), "folds": Refused(3)},
    "between_subjects": DECODING
    | {
        "subjects": Refused("run"),
        "covariates": Given(["age"], target="site", folds=2),
        "blocks": Refused("pair"),
        "mask": "slab.nii",
        "folds": 2,
        "seed": Given(1, folds=2),
    },
}
BASES = {
    "threshold": {"model": {"noise": "auto"}},
    "regions": {"regions": {"spheres": {"ball": [0, 3, 3, 4]}}},
    "connectivity": {"regions": {"spheres": {"ball": [0, 3, 3, 4]}}, "connectivity": {}},
    "trials": {"trials": {"method": "lsa"}},
    "decoding": {"trials": {"method": "lsa"}, "decoding": {"alpha": 1}},
    "rsa": {"trials": {"method": "lsa"}, "rsa": {}},
    "items": {"trials": {"method": "lsa"}, "items": {"item": "trial_type", "first": "run=1"}},
    "encoding": {"encoding": {"columns": ["rt", "size"]}},
    "comparison": {"comparison": {"models": {"plain": {}, "brief": {"duration": 0}}}},
    "between_subjects": {"trials": {"method": "lsa"}, "between_subjects": {"alpha": 1}},
}
ACROSS_SUBJECTS = ("group", "between_subjects")


@pytest.fixture(scope="module")
def written(tmp_path_factory, make_study):
    """A function from a table and its options to the files' checksums and the methods text."""
    study = make_study(folder := tmp_path_factory.mktemp("options"))
    for subject, run in np.ndindex(6, 2):
        path = study.add(f"0{subject + 1}", run + 1).events
        extra = {"rt": np.arange(1, 9), "side": list("llrrllrr")}
        extra |= {"kind": list("abcddcba"), "size": [1, 2, 4, 8, 8, 4, 2, 1]}
        events = pd.read_table(path).assign(**extra, half=np.arange(8) // 4 + 2 * run)
        events["pair"] = events.groupby("trial_type").cumcount() // 2 + 2 * (
            events["trial_type"] == "face"
        )
        events.to_csv(path, sep="\t", index=False)
    people = pd.DataFrame(
        {"participant_id": [f"sub-0{k}" for k in range(1, 7)], "site": list("aabbbb")}
    )
    people.assign(age=[21, 24, 20, 22, 23, 25]).to_csv(
        study.root / "participants.tsv", sep="\t", index=False
    )
    people.assign(age=[9, 3, 4, 8, 1, 2]).to_csv(folder / "other.tsv", sep="\t", index=False)
    labels = np.broadcast_to(np.array([1, 1, 1, 2, 2], np.uint8)[:, None, None], (5, 4, 3))
    slab = np.broadcast_to(np.array([1, 0, 0, 0, 0], np.uint8)[:, None, None], (5, 4, 3))
    for name, data in {"atlas.nii": labels, "half.nii": 2 - labels, "slab.nii": slab}.items():
        nib.save(nib.Nifti1Image(data, np.diag([3.0, 3, 3, 1])), folder / name)
    for mask in study.root.rglob("sub-06*_mask.nii.gz"):
        nib.save(nib.load(folder / "half.nii"), mask)
    (folder / "names.tsv").write_text("index\tname\n1\tfront\n2\tback\n")

    @cache
    def of_text(table, text):
        model = {"model": {"noise": "ols"}} | BASES.get(table, {})
        model[table] = model.get(table, {}) | json.loads(text)
        out, some = folder / table, None if table in ACROSS_SUBJECTS else "01"
        for failure in study.run(model, out=out, participants=some, allow_drop=True).failed:
            raise GlmfmriError(failure.error)
        if table in ACROSS_SUBJECTS:
            study.run(model, out=out, level="group")
        paths = (path for end in ("gz", "tsv") for path in out.rglob(f"*.{end}"))
        report = of_group(out) if table in ACROSS_SUBJECTS else of_subject(out, "01")
        files = {path.name: digest(path) for path in paths if path.name != "hypotheses.tsv"}
        return files, report.page()[0].methods

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield lambda table, options: of_text(table, json.dumps(options))


@pytest.mark.parametrize(
    ("table", "name"),
    [(table, name) for table in OPTION_TABLES for name in options_of(table).model_fields],
)
def test_an_option_takes_effect_or_is_refused(written, table, name):
    trial = TRIALS[table][name]
    if isinstance(trial, ShownIn):
        assert name in trial.file.read_text(encoding="utf-8")
        return
    if isinstance(trial, Refused) or type(trial) is With:
        with pytest.raises(GlmfmriError):
            written(table, {name: trial.value})
    if not isinstance(trial, Refused):
        value, others = (trial.value, trial.others) if isinstance(trial, With) else (trial, {})
        files, methods = written(table, others | {name: value})
        usual_files, usual_methods = written(table, others)
        assert files != usual_files
        only_adds_files = (table, name) == ("encoding", "weights")
        assert only_adds_files or methods != usual_methods
