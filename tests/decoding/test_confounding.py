import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.task import make_task
from glmfmri.io.maps import read_maps


def notices(table, **options):
    return " ".join(make_task(table, DecodingOptions(**options)).notices)


@pytest.fixture
def table():
    trial = np.arange(96)
    return pd.DataFrame({"run": trial // 8 + 1, "onset": trial % 8 * 5.0, "trial_type": trial % 2})


def test_a_few_test_patterns_are_not_erased_by_centring(make):
    labels = np.concatenate([[0, 1] * 10 + [run % 2] for run in range(8)])
    x, y, groups = make(runs=8, per_run=21, signal=2, labels=labels)
    result = gf.decode(x, y, groups, test=np.arange(len(y)) % 21 == 20, alpha=30)
    assert (result.task.centred, result.accuracy) == (False, 1)


def test_what_sessions_alone_can_score_is_stated_and_is_not_significant(make):
    labels = np.concatenate([np.arange(20) < (4 if run < 4 else 16) for run in range(8)])
    x, y, groups = make(runs=8, per_run=20, labels=labels.astype(int))
    result = gf.decode(x + 3 * (groups > 4)[:, None], y, groups, alpha=300, permutations=19)
    assert result.balanced_accuracy == pytest.approx(0.8)
    assert "up to 0.80" in " ".join(result.notices)
    assert result.p > 0.5


def test_a_centred_run_with_one_label_is_named(table):
    assert not notices(table)
    assert not notices(table, centre=False)
    table.loc[table["run"] == 3, "trial_type"] = 0
    assert "8 of 96 patterns" in notices(table)


def test_groups_that_divide_runs_are_named(table):
    assert "divide runs" in notices(table.assign(half=table["onset"] // 20), groups="half")
    assert not notices(table.assign(half=table["run"] % 2), groups="half")
    sessions = pd.concat([table.assign(session=1), table.assign(session=2)])
    assert not notices(sessions, groups="session")
    assert not notices(sessions.query("run == 1"), groups="session")


def test_a_cross_decoding_p_says_what_it_does_not_show(table):
    assert "shared code" in notices(table, train="run=1,2,3", permutations=200)
    assert "shared code" not in notices(table, train="run=1,2", test="run=1,2", permutations=200)


def test_a_sorted_table_is_refused_beside_patterns(table, rng):
    maps = read_maps(rng.standard_normal((96, 5)))
    patterns = gf.Patterns(maps.values, table, maps.space, "data units")
    with pytest.raises(gf.GlmfmriError, match="out of order"):
        gf.decode(patterns, table=table.sort_values("trial_type", kind="stable"))
    assert gf.decode(patterns, table=table.assign(extra=1), alpha=1).chance == 0.5
