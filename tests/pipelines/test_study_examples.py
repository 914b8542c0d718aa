import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

pytestmark = pytest.mark.long

PIPELINES = Path(__file__).parents[2] / "pipelines"


def main_of(name):
    return runpy.run_path(str(PIPELINES / f"{name}.py"))["main"]


def test_each_subjects_effect_and_classes_are_recovered(tmp_path):
    table = main_of("per_subject")(tmp_path, subjects=2)
    np.testing.assert_allclose(table["estimated"], table["planted"], rtol=0.25)
    assert (table["accuracy"] > 0.8).all() and (table["censored"] >= 6).all()


def test_each_contrast_finds_its_own_regions(tmp_path):
    shares = main_of("contrast_maps")(tmp_path)
    found = {name: {r for r, share in of.items() if share > 0.05} for name, of in shares.items()}
    assert found["faces"] == {"face", "house"}
    assert found["anyDifference"] == {"face", "house", "tool"}
    assert found["task"] == set(shares["task"])
    assert imread(tmp_path / "contrast_maps.png").std() > 0.05
