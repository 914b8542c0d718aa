import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from cyclopts import App

from glmfmri.cli.simulate import simulate
from glmfmri.datasets import simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.errors import OptionError, OutputError

SMALL = {"subjects": 1, "runs": 1, "volumes": 50, "voxel_size": 10}
RUN = "derivatives/fmriprep/sub-02/func/sub-02_task-sim_run-2"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    study = simulate_study(
        subjects=2,
        runs=2,
        voxel_size=10,
        design="event",
        tr=1.5,
        start_time=0.7,
        noise_sd=0.02,
        trial_sd=0,
        delay_sd=0,
        drift=0.05,
        spike_size=0,
        non_steady=0,
    )
    folder = tmp_path_factory.mktemp("study")
    write_bids(study, folder)
    return study, folder


def test_files_hold_what_python_gives(written):
    study, folder = written
    run = study.run(2, 2)
    image = nib.load(folder / f"{RUN}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz")
    np.testing.assert_array_equal(image.get_fdata()[study.anatomy.mask].T, run.data)
    np.testing.assert_array_equal(image.affine, run.image().affine)
    assert image.header.get_zooms() == (10, 10, 10, 1.5)
    assert image.header.get_xyzt_units() == ("mm", "sec")
    path = folder / f"{RUN}_desc-confounds_timeseries.tsv"
    table = pd.read_csv(path, sep="\t", keep_default_na=False, na_values="n/a")
    pd.testing.assert_frame_equal(table, run.confounds, check_dtype=False)
    amplitudes = folder / "sourcedata/truth/sub-02/sub-02_task-sim_run-2_amplitudes.nii.gz"
    saved = nib.load(amplitudes).get_fdata()[study.anatomy.mask].T
    np.testing.assert_array_equal(saved, run.truth.amplitudes)


def test_the_saved_options_make_the_same_study(written):
    study, folder = written
    options = json.loads((folder / "sourcedata/truth/truth.json").read_text())["options"]
    np.testing.assert_array_equal(simulate_study(**options).run(2, 1).data, study.run(2, 1).data)


@pytest.mark.filterwarnings("ignore")
def test_nilearn_reads_the_dataset_and_recovers_the_saved_truth(written):
    from nilearn.glm.first_level import first_level_from_bids

    study, folder = written
    models, images, events, confounds = first_level_from_bids(
        folder,
        "sim",
        derivatives_folder="derivatives/fmriprep",
        sub_labels=["02"],
        mask_img=study.anatomy.mask_image(),
        hrf_model="spm",
        noise_model="ols",
        slice_time_ref=None,
        verbose=0,
    )
    motion = [table[study.run().motion.columns] for table in confounds[0]]
    model = models[0].fit(images[0], events[0], motion)
    found = model.compute_contrast(["face", "face"], output_type="effect_size").get_fdata()
    truth = nib.load(folder / "sourcedata/truth/sub-02/sub-02_effects.nii.gz").get_fdata()[..., 0]
    assert truth.max() > 1
    np.testing.assert_allclose(found, truth, atol=0.15, rtol=0.03)


def test_a_users_file_is_not_replaced(tmp_path):
    (tmp_path / "participants.tsv").write_text("mine")
    with pytest.raises(OutputError, match=r"participants\.tsv"):
        write_bids(simulate_study(**SMALL), tmp_path)
    assert (tmp_path / "participants.tsv").read_text() == "mine"
    assert not list(tmp_path.rglob("*.nii.gz"))


def test_a_smaller_study_leaves_no_stale_subject(tmp_path):
    write_bids(simulate_study(**SMALL | {"subjects": 2}), tmp_path)
    write_bids(simulate_study(**SMALL), tmp_path)
    assert not list(tmp_path.rglob("sub-02*"))


@pytest.mark.parametrize("settings", [{"columns": 10}, {"duration": 90}])
def test_what_cannot_be_written_is_refused_before_any_file(tmp_path, settings):
    with pytest.raises(OptionError):
        write_bids(simulate_study(**SMALL, **settings), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_passes_its_flags_on(tmp_path, capsys):
    flags = (
        "--subjects 1 --runs 1 --voxel-size 10 --conditions left ../right --interval 2 4 "
        "--noise ar1 --noise-parameters.rho 0.3 --no-artefacts"
    )
    App(default_command=simulate, result_action="return_value")(
        [*flags.split(), "-o", str(tmp_path)]
    )
    truth = json.loads((tmp_path / "sourcedata/truth/sub-01/sub-01_truth.json").read_text())
    assert truth["noise"]["levels"] == [{"rho": 0.3}]
    assert truth["runs"] == {"run-1": {"spikes": [], "non_steady": 0}}
    events = pd.read_csv(tmp_path / "sub-01/func/sub-01_task-sim_run-1_events.tsv", sep="\t")
    assert set(events.trial_type) == {"left", "../right"}
    assert str(tmp_path) in capsys.readouterr().out
