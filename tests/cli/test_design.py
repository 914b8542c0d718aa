"""`glmfmri design`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glmfmri.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def design(*arguments, onsets=range(10, 290, 30), tr="2", volumes="150"):
    events = pd.DataFrame({"onset": onsets, "duration": 12})
    events["trial_type"] = np.resize(["a", "b"], len(events))
    events.to_csv("events.tsv", sep="\t", index=False)
    return main(["design", "events.tsv", "--tr", tr, "--volumes", volumes, *arguments])


def test_a_good_design_passes_and_nothing_is_written_unasked(capsys):
    assert design() == 0
    printed = capsys.readouterr()
    assert "No check needs attention" in printed.out and not printed.err
    assert [path.name for path in Path().iterdir()] == ["events.tsv"]


def test_the_efficiency_is_that_of_the_saved_design():
    assert design("--contrast", "d=a - b", "--high-pass", "0", "-o", "out") == 0
    x, c = pd.read_csv("out/design.tsv", sep="\t").to_numpy(), np.array([1, -1, 0])
    found = pd.read_csv("out/design_contrasts.tsv", sep="\t").iloc[0]
    assert found["efficiency"] == pytest.approx(1 / (c @ np.linalg.inv(x.T @ x) @ c))
    assert Path("out/design.png").read_bytes().startswith(b"\x89PNG")


def test_a_contrast_that_cannot_be_estimated_is_a_warning(capsys):
    assert design("--contrast", "a - b", "-o", "out", onsets=[10, 10, 90, 90]) == 0
    assert "Warning: The contrast 'a - b' cannot be estimated" in capsys.readouterr().err
    findings = json.loads(Path("out/design_checks.json").read_text())["findings"]
    assert findings[0]["level"] == "warning"


@pytest.mark.parametrize(
    ("given", "message"),
    [({"tr": "2000"}, "in seconds"), ({"tr": "nan"}, "in seconds"), ({"volumes": "0"}, "not 0")],
)
def test_impossible_timing_is_refused(given, message, capsys):
    assert design(**given) == 1
    assert message in capsys.readouterr().err


def test_the_confound_options_are_flags(capsys, rng):
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    pd.DataFrame(rng.normal(size=(150, 6)), columns=names).to_csv("motion.csv", index=False)
    assert design("--confounds", "motion.csv", "--motion", "24") == 0
    assert "24 confound" in capsys.readouterr().out


def test_a_model_file_gives_the_design_that_flags_would(capsys):
    Path("model.toml").write_text(
        'input.tr = 2\nmodel = { hrf = "glover", high_pass = 60, smooth = 6 }\n'
        'confounds.motion = 24\ncontrasts.d = "a - b"\n'
    )
    assert design("--hrf", "glover", "--high-pass", "90", "--contrast", "d=a - b", "-o", "a") == 0
    flags = ["-m", "model.toml", "--volumes", "150", "--high-pass", "90", "-o", "b"]
    assert main(["design", "events.tsv", *flags]) == 0
    assert "Without --confounds" in "".join(capsys.readouterr())
    for name in ("design.tsv", "design_contrasts.tsv"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()
