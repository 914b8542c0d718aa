import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.analyses.fit import FitInputs
from glmfmri.analyses.fit.analysis import STEP
from glmfmri.analyses.fit.compute import fit_plan
from glmfmri.errors import ContrastError, InputError, OptionError
from glmfmri.parallel import no_progress
from glmfmri.results.aside import ResultFolder
from glmfmri.results.contrasts import load_contrast
from glmfmri.results.folder import OutputFolder
from glmfmri.results.maps import contrast_maps
from glmfmri.results.outputs import write_outputs
from glmfmri.runs.model import Model
from glmfmri.runs.plan import make_plan
from glmfmri.runs.run import Run, open_runs

CONTRASTS = {
    "a > b": "a - b",
    "any": ["a", "b", "a + b"],
    "one row": ["a"],
    "second run": "late",
    "twin": "c",
    "twins": ["c", "d"],
}
Z_MAP = "contrast-aGtB_stat-z_statmap.nii.gz"


@pytest.fixture(scope="module")
def plan():
    """The conditions c and d always coincide, so only ridge can tell them apart."""
    rng, runs = np.random.default_rng(1), []
    for extra in ("b", "late"):
        data = rng.normal(100, 1, (4, 3, 2, 70)).astype(np.float32)
        data[0, 0, 0] = 100
        events = pd.DataFrame(
            {"onset": [4, 30, 60, 60, 90], "duration": 8, "trial_type": [*"abcd", extra]}
        )
        runs.append(Run(nib.Nifti1Image(data, np.diag([2, 3, 4, 1])), events, tr=2))
    mask = np.ones((4, 3, 2), bool)
    mask[3, 1] = False
    model = Model(noise="ols", ridge=1.0)
    return make_plan(open_runs(runs, model), mask, model)


def write(plan, folder, job="fit", names=CONTRASTS):
    inputs = FitInputs(plan, contrast={name: CONTRASTS[name] for name in names})
    STEP.run(STEP.plan(inputs, STEP.read_options({})), ResultFolder(folder, job))
    return folder


@pytest.fixture(scope="module")
def results(plan, tmp_path_factory):
    return write(plan, tmp_path_factory.mktemp("results"))


@pytest.fixture
def copy(results, tmp_path):
    return shutil.copytree(results, tmp_path / "moved")


def assert_same(loaded, fitted):
    for field in ("expression", "kind", "unit", "numerator_dof", "runs", "notices", "estimable"):
        assert getattr(loaded, field) == getattr(fitted, field)
    assert loaded.maps().keys() == fitted.maps().keys()
    assert loaded.effect.shape == fitted.effect.shape
    for name, values in fitted.maps().items():
        np.testing.assert_allclose(loaded.maps()[name], values, rtol=1e-5, atol=1e-6)
        assert loaded.maps()[name].shape == values.shape


@pytest.mark.parametrize("name", CONTRASTS)
def test_a_saved_contrast_loads_as_it_was_fitted(plan, results, name):
    loaded, fitted = (
        load_contrast(results, name),
        fit_plan(plan, no_progress).contrast(CONTRASTS[name]),
    )
    assert loaded.estimable == (not name.startswith("twin"))
    assert_same(loaded, fitted)
    assert_same(gf.load(results).contrast(name), fitted)
    np.testing.assert_array_equal(loaded.space.mask, plan.space.mask)
    assert loaded.space.grid.matches(plan.space.grid)


@pytest.mark.parametrize("varies", [False, True])
def test_degrees_of_freedom_load_from_a_number_or_a_map(plan, tmp_path, varies):
    fitted = fit_plan(plan, no_progress).contrast("a - b")
    dof = np.where(np.isnan(fitted.stat), np.nan, 20.0 + varies * np.arange(len(fitted.stat)))
    fitted = replace(fitted, dof=dof)
    with OutputFolder(tmp_path).transaction() as out:
        write_outputs(out, plan.space, contrast_maps(fitted, "x", "x"))
    assert (tmp_path / "contrast-x_stat-dof_statmap.json").exists() == varies
    loaded = load_contrast(tmp_path)
    for name in ("dof", "z"):
        np.testing.assert_allclose(loaded.image(name).dataobj, fitted.image(name).dataobj, 1e-5)


def test_any_map_or_the_label_gives_the_same_contrast(results):
    by_name, paths = load_contrast(results, "a > b"), list(results.glob("contrast-aGtB_*.gz"))
    assert len(paths) >= 8
    for loaded in [load_contrast(results, "aGtB"), *map(load_contrast, paths)]:
        assert_same(loaded, by_name)


def test_entities_choose_in_a_bids_folder_and_ambiguity_lists_the_options(plan, tmp_path):
    for subject, name in [("01", "a > b"), ("02", "a > b"), ("1", "any")]:
        write(plan, tmp_path / f"sub-{subject}/func", f"sub-{subject}_task-x_fit", [name])
    assert gf.load(tmp_path, subject=1).contrast("any").kind == "F"
    assert load_contrast(tmp_path, subject=1).kind == "F"
    assert load_contrast(tmp_path, "a > b", subject="sub-02", task="x", session=None).kind == "t"
    with pytest.raises(OptionError, match=r"2 contrasts .* Choose subject from '01', '02'\."):
        load_contrast(tmp_path, "a > b")
    with pytest.raises(OptionError, match="Choose from '01', '02', '1'"):
        load_contrast(tmp_path, subject="03")
    with pytest.raises(OptionError, match="Did you mean 'any'"):
        load_contrast(tmp_path, "Any")
    with pytest.raises(OptionError, match="Leave subjcet out"):
        load_contrast(tmp_path, subjcet="01")


@pytest.mark.parametrize("has_roles", [True, False])
def test_a_loaded_fit_gives_its_contrasts_and_saves_again(copy, tmp_path, has_roles):
    manifest = json.loads((copy / "glmfmri-fit.json").read_text())
    if not has_roles:
        del manifest["roles"]
    (copy / "glmfmri-fit.json").write_text(json.dumps(manifest))
    fit = gf.load(copy)
    assert list(fit.record.contrasts) == list(CONTRASTS) and "a &gt; b" in fit._repr_html_()
    assert_same(fit.contrast("a - b"), load_contrast(copy, "a > b"))
    assert list(fit.design_matrices[1])[:5] == [*"abcd", "late"]
    with pytest.raises(ContrastError, match=r"The saved contrasts are .*'any'"):
        fit.contrast("Any")
    again = gf.load(fit.save(tmp_path / "again", report=False))
    assert_same(again.contrast("any"), fit.contrast("any"))


def test_an_unfinished_job_is_refused(copy):
    (copy / "glmfmri-fit.json").unlink()
    with pytest.raises(InputError, match="no finished job"):
        load_contrast(copy, "any")


def test_another_format_version_is_refused(copy):
    manifest = copy / "glmfmri-fit.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        load_contrast(copy / Z_MAP)


def test_only_the_maps_that_are_read_must_be_intact(copy):
    (copy / "contrast-aGtB_stat-p_statmap.nii.gz").unlink()
    assert load_contrast(copy / Z_MAP).kind == "t"
    t_map = copy / "contrast-aGtB_stat-t_statmap.nii.gz"
    shutil.copy(copy / Z_MAP, t_map)
    with pytest.raises(InputError, match=r"stat-t_statmap\.nii\.gz has changed"):
        load_contrast(copy / Z_MAP)
    t_map.unlink()
    with pytest.raises(InputError, match="is missing"):
        load_contrast(copy / Z_MAP)


def test_paths_that_are_no_contrast_are_refused(results, tmp_path):
    for path, message in [
        (results / "mask.nii.gz", "not a contrast's map"),
        (results / "absent", "does not exist"),
        (tmp_path, "holds no contrast maps"),
    ]:
        with pytest.raises(InputError, match=message):
            load_contrast(path)
