import runpy
from pathlib import Path

import pytest
from matplotlib.image import imread

from glmfmri.datasets.haxby import haxby_to_bids
from glmfmri.parallel import serial_blas

pytestmark = pytest.mark.long

SCRIPT = Path(__file__).parents[2] / "pipelines" / "haxby_decoding.py"


def test_the_haxby_slice_is_decoded(real_data, tmp_path):
    data = haxby_to_bids(real_data / "haxby" / "openfmri", tmp_path / "data")
    with serial_blas():
        study = runpy.run_path(str(SCRIPT))["main"](data, tmp_path / "out", permutations=99)
    assert study.shifted.chance == 0.125
    assert study.shifted.accuracy >= 0.78 and study.unshifted.accuracy >= 0.74
    assert study.face_house.p == 0.01
    assert (study.spheres.p <= 0.05).sum() > 50
    rdm = study.similarity.rdm
    assert rdm.loc["face", "house"] > 1.5 * rdm.stack()[lambda d: d != 0].median()
    assert imread(tmp_path / "out" / "haxby_decoding.png").std() > 0.05
