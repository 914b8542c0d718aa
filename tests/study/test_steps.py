"""What every registered step must do, and what a BIDS validator makes of the result."""

from importlib import import_module
from pathlib import Path

import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.engine.cohort import CohortStep
from glmfmri.engine.pages import make_page
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.engine.step import Step, SubjectStep
from glmfmri.errors import OptionError
from glmfmri.options import Options
from glmfmri.report.page import render
from glmfmri.results.saved import read_manifest

pytestmark = [pytest.mark.long, pytest.mark.pictures]

MODEL = {
    "contrasts": {"faces": "face - house"},
    "decoding": {"alpha": 1, "permutations": 10},
    "between_subjects": {"alpha": 1},
    "regions": {"spheres": {"ball": [0, 3, 3, 3], "far": [12, 3, 3, 3]}},
    "connectivity": {"method": "both", "seeds": "ball"},
    "reliability": {"across": "run"},
    "items": {"item": "trial_type", "first": "run=1"},
    "rsa": {"searchlight": 4},
    "trials": {},
    "group": {},
    "groups": {"single": {"rows": "trials", "formula": "trial_type + (1 | participant_id)"}},
    "encoding": {"columns": ["trial_type"]},
    "comparison": {"models": {"long": {}, "brief": {"duration": 0}}},
    "variants": {"loose": {"group": {"alpha": 0.3}}},
}
"""It must ask for every step that a study can run."""


@pytest.fixture(scope="module")
def study(tmp_path_factory, make_study):
    study = make_study(tmp_path_factory.mktemp("steps"))
    for subject in ("01", "02", "03"):
        study.add(subject, 1), study.add(subject, 2)
    assert not study.run(MODEL).failed
    study.run(MODEL, level="group")
    again = study.out.with_name("again")
    assert main(["threshold", str(study.out / "group"), "--no-report", "-o", str(again)]) == 0
    new = ["--contrast", "face + house", "--no-report", "-o", str(again)]
    assert main(["contrast", str(study.out / "sub-01"), *new]) == 0
    return study


@pytest.mark.parametrize("name", REGISTRY)
def test_a_step_keeps_the_contract(study, name):
    step, entry = get_step(name), REGISTRY[name]
    assert isinstance(
        step, {"participant": SubjectStep, "group": CohortStep}.get(entry.level, Step)
    )
    assert "_" not in name and issubclass(step.options, Options)
    assert all(field.description for field in step.options.model_fields.values())
    assert set(getattr(step, "needs", ())) <= set(list(REGISTRY)[: list(REGISTRY).index(name)])
    with pytest.raises(OptionError, match="no option 'misspelt'"):
        study.run({entry.table: {"misspelt": 1}})

    jobs = map(read_manifest, sorted(study.out.parent.rglob("glmfmri-*.json")))
    saved = next(job for job in jobs if job.step == name)
    assert saved.record(step.record).version == gf.__version__
    assert saved.files and all(saved.is_unchanged(file) for file in saved.files)
    if entry.level == "participant":
        assert all(saved.has(offer.file) for offer in step.offers(saved))
    page, notices = make_page([saved], name, saved.folder)
    assert not notices and page.chapters[0].methods and not render(page)[1]


def test_a_second_run_does_no_step_again(study, monkeypatch):
    monkeypatch.setattr(Step, "run", lambda *_: pytest.fail("A step was done again."))
    assert study.run(MODEL).tally == "3 unchanged"
    assert study.run(MODEL, level="group").jobs


def test_the_study_engine_imports_no_analysis_but_what_a_stats_model_is_made_of():
    folder = Path(import_module("glmfmri.study").__file__).parent
    folders = {e.home.rpartition(".")[0] for e in REGISTRY.values() if "analyses." in e.home}
    folders -= {"analyses.fit"}
    for path in folder.glob("*.py"):
        assert not [name for name in folders if name in path.read_text()], path


def test_the_bids_validator_passes_a_study(study, bids_errors):
    assert bids_errors(study.out) == []
