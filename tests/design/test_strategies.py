import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmfmri.design import DesignOptions, build_design
from glmfmri.design.fmriprep import apply_strategy
from glmfmri.design.strategies import MOTION, Strategy
from glmfmri.errors import InputError, OptionError
from glmfmri.io.tables import read_confounds

STRATEGIES = {
    "default": ({}, 6),
    "motion12": ({"motion": 12}, 12),
    "motion24": ({"motion": 24}, 24),
    "tissue": ({"motion": 0, "tissue": ["csf", "white_matter", "global_signal"]}, 3),
    "compcor": ({"motion": 0, "compcor": 5}, 5),
    "separate": ({"motion": 0, "compcor": 3, "compcor_mask": "separate"}, 6),
    "temporal": ({"motion": 0, "compcor": 3, "compcor_mask": "temporal"}, 3),
    "scrub": ({"censor_fd": 0.9, "censor_dvars": 3}, 6),
}
# Without a sidecar the components of 1.4 to 20.2 cannot be told apart; 1.2 has one mask only.
NO_SIDECAR = {"compcor", "separate"}
IMPOSSIBLE = {"no_nonsteady": NO_SIDECAR, "task-test": NO_SIDECAR, "rhyme": {"separate"}}


def table_of(volumes=40, **columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.normal(size=volumes) for name in MOTION} | columns)


def test_every_real_table_works_with_each_strategy_that_it_allows(real_data):
    paths = sorted((real_data / "confounds").glob("*/*_desc-confounds_*.tsv"))
    assert len(paths) >= 9
    for path in paths:
        table, sidecar = read_confounds(path), path.with_suffix(".json")
        described = json.loads(sidecar.read_text()) if sidecar.exists() else {}
        refused = next((names for part, names in IMPOSSIBLE.items() if part in path.name), ())
        for name, (options, count) in STRATEGIES.items():
            if name in refused:
                with pytest.raises(InputError, match=r"no JSON sidecar|no CSF CompCor"):
                    apply_strategy(table, Strategy(**options), described)
                continue
            chosen = apply_strategy(table, Strategy(**options), described)
            own = chosen.table.filter(regex="^(?!cosine)")
            assert own.shape[1] == count, (path, name)
            assert chosen.has_drift == ("compcor" in options)
            if name == "separate":
                assert [described[c]["Mask"] for c in own] == ["CSF"] * 3 + ["WM"] * 3
            if len(table) > 30 or name not in ("motion24", "scrub"):  # 30 volumes leave no room
                events = pd.DataFrame({"onset": [10.0], "duration": 10.0})
                model = DesignOptions(drift="none" if chosen.has_drift else "cosine")
                times = 2.0 * np.arange(len(table))
                design = build_design(events, times, chosen.table, chosen.censor, model)
                assert set(own) <= set(design.confound_columns), (path, name)
                assert np.isfinite(design.frame).all(axis=None)


def test_computed_expansions_equal_those_of_fmriprep(real_data):
    table = read_confounds(next((real_data / "confounds" / "v23.0.2").glob("*.tsv")))
    computed = apply_strategy(table[list(MOTION)], Strategy(motion=24)).table
    assert computed.shape[1] == 24
    np.testing.assert_allclose(computed[1:], table[computed.columns][1:], rtol=1e-5, atol=1e-9)


def test_compcor_is_up_to_n_and_an_absent_name_is_an_error(rng):
    extra = {f"a_comp_cor_{k:02}": rng.normal(size=40) for k in range(4)}
    table = table_of(**extra, cosine00=np.cos(np.arange(40) / 13))
    chosen = apply_strategy(table, Strategy(compcor=5))
    assert list(chosen.table) == [*MOTION, *extra, "cosine00"]
    assert "only 4 combined" in chosen.notices[0]
    with pytest.raises(InputError, match="a_comp_cor_04"):
        apply_strategy(table, Strategy(), further=["a_comp_cor_04"])
    with pytest.raises(InputError, match="no column 'csf'"):
        apply_strategy(table, Strategy(tissue="csf"))
    assert apply_strategy(table, Strategy(), further=["a_comp_cor_00"]).has_drift
    assert not apply_strategy(table, Strategy()).has_drift


def test_mixed_components_are_told_apart_by_the_sidecar(rng):
    masks = ["CSF"] * 4 + ["WM"] * 4 + ["combined"] * 4
    described = {f"a_comp_cor_{k:02}": {"Mask": mask} for k, mask in enumerate(masks)}
    table = table_of(**{name: rng.normal(size=40) for name in described})
    chosen = apply_strategy(table, Strategy(motion=0, compcor=2), described)
    assert list(chosen.table) == ["a_comp_cor_08", "a_comp_cor_09"]
    with pytest.raises(InputError, match="no JSON sidecar"):
        apply_strategy(table, Strategy(compcor=2))


@given(st.lists(st.floats(0, 2), min_size=39, max_size=39), st.floats(0.1, 1.5), st.booleans())
def test_censoring_is_the_union_of_its_reasons(moves, limit, non_steady):
    table = table_of(
        framewise_displacement=[np.nan, *moves], non_steady_state_outlier00=np.eye(40)[0]
    )
    chosen = apply_strategy(table, Strategy(censor_fd=limit, censor_non_steady=non_steady))
    assert chosen.censor.tolist() == [non_steady, *(move > limit for move in moves)]


def test_early_names_give_the_same_columns():
    table = table_of()
    early = table.set_axis(["X", "Y", "Z", "RotX", "RotY", "RotZ"], axis=1)
    strategy = Strategy(motion=24)
    assert apply_strategy(early, strategy).table.equals(apply_strategy(table, strategy).table)


@pytest.mark.parametrize("options", [{"motion": 18}, {"compcor": True}, {"censor_fd": True}])
def test_impossible_options_are_refused(options):
    with pytest.raises(OptionError):
        Strategy(**options)
