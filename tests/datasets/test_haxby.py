import json

import numpy as np
import pandas as pd
import pytest

from glmfmri.datasets.haxby import haxby_to_bids
from glmfmri.errors import InputError, OptionError


@pytest.mark.parametrize(("coverage", "image"), [("slice", "1slice"), ("brain", "25mm")])
def test_the_conversion_keeps_the_data_and_names_the_motion(real_data, tmp_path, coverage, image):
    source = real_data / "haxby/openfmri"
    folder = haxby_to_bids(source, tmp_path / "bids", coverage)
    assert len(list(folder.glob("sub-01/func/*_bold.nii.gz"))) == 12
    run, stem = (
        source / "sub001/BOLD/task001_run010",
        "sub-01/func/sub-01_task-objectviewing_run-10",
    )
    for ours, theirs in [("bold.nii.gz", f"{image}.nii.gz"), ("events.tsv", "events.tsv")]:
        assert (folder / f"{stem}_{ours}").read_bytes() == (run / f"bold_{theirs}").read_bytes()
    motion = pd.read_csv(folder / f"{stem}_desc-confounds_timeseries.tsv", sep="\t")
    fsl = np.loadtxt(run / "bold_moest.txt")
    np.testing.assert_allclose(motion[["rot_x", "trans_z"]], fsl[:, [0, 5]])
    description = json.loads((folder / "dataset_description.json").read_text())
    assert description["License"] == "CC-BY-SA-3.0"
    assert "Haxby" in (folder / "README").read_text()
    assert (folder / "sourcedata/masks/brain.nii.gz").exists() == (coverage == "brain")


def test_a_wrong_source_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="holds sub001"):
        haxby_to_bids(tmp_path, tmp_path / "bids")
    with pytest.raises(OptionError, match="Did you mean 'slice'"):
        haxby_to_bids(tmp_path, tmp_path / "bids", "slices")
    assert not (tmp_path / "bids").exists()
