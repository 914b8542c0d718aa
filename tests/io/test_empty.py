"""Empty volumes give the result of censoring them, in every first-level analysis."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import simulate_run
from glmfmri.errors import InputError
from glmfmri.io.masks import resolve_space
from glmfmri.io.series import open_series

EMPTY = [0, *range(70, 80)]


@pytest.fixture(scope="module")
def run():
    return simulate_run(columns=64, volumes=80, artefacts=False)


def emptied(run, volumes=EMPTY, value=0):
    data = run.data.copy()
    data[volumes] = value
    return data


def as_image(data):
    return nib.Nifti1Image(data.T.reshape(4, 4, 4, -1), np.diag([3.0, 3, 3, 1]))


@pytest.mark.parametrize("value", [0, np.nan])
def test_empty_volumes_are_censored_and_named(run, value):
    sound = gf.Run(run.data[::-1], run.events, tr=2)
    with pytest.warns(gf.GlmfmriWarning, match="Run 2: .* 0, 70–79, counted from 0"):
        fit = gf.fit_glm([sound, gf.Run(emptied(run, value=value), run.events, tr=2)])
    expected = gf.fit_glm([sound, gf.Run(run.data, run.events, tr=2, censor=EMPTY)])
    np.testing.assert_allclose(fit.contrast("face").z, expected.contrast("face").z)


def test_trial_estimates_leave_them_out_too(run):
    found = gf.fit_trials(gf.Run(emptied(run), run.events, tr=2))
    expected = gf.fit_trials(gf.Run(run.data, run.events, tr=2, censor=EMPTY))
    np.testing.assert_allclose(found.data, expected.data)
    assert found.notices[-1].code == "empty_volumes"


def test_the_commands_censor_the_zeros_of_a_scaled_file(run, tmp_path, capsys):
    folder = tmp_path / "study/sub-01/func"
    folder.mkdir(parents=True)
    bold, events = (folder / f"sub-01_task-a_{end}" for end in ("bold.nii.gz", "events.tsv"))
    as_image(emptied(run)).to_filename(bold, dtype=np.int16)
    run.events.to_csv(events, sep="\t", index=False)
    (folder / "sub-01_task-a_bold.json").write_text(json.dumps({"RepetitionTime": 2}))
    files = [bold, "--events", events]
    for name, inputs in ("fit", files), ("betas", files), ("run", None):
        out = tmp_path / name
        arguments = [*inputs, "-o", out] if inputs else [tmp_path / "study", out, "participant"]
        assert not main([name, *map(str, arguments), "--no-report"])
        assert "70–79" in "".join(capsys.readouterr())
        if name != "betas":
            (table,) = out.rglob("*desc-volumes_timeseries.tsv")
            assert set(EMPTY) <= set(np.flatnonzero(pd.read_csv(table, sep="\t")["censored"]))


def test_a_run_with_too_little_left_is_refused(run):
    with pytest.raises(InputError, match=r"3–79.*Leave the run out"):
        gf.fit_glm(gf.Run(emptied(run, range(3, 80)), run.events, tr=2))


def test_an_empty_first_volume_does_not_spoil_the_computed_mask(rng):
    data = rng.uniform(1, 5, (16, 16, 16, 10))
    data[5:11, 5:11, 5:11] += 1000
    sound = resolve_space([open_series(nib.Nifti1Image(data.copy(), np.eye(4)))])[0]
    data[..., 0] = 0
    found = resolve_space([open_series(nib.Nifti1Image(data, np.eye(4)))])[0]
    assert found.n_columns == sound.n_columns < 1000
