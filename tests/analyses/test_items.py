"""The similarity of an item's patterns in two phases."""

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import GlmfmriError

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")

ITEMS, VOXELS = 60, 2000
ASKED = {"first": "run=1", "split": "memory"}


def subject(seed, same_order=False, memory=0.0):
    """Categories, memory, habituation and the last trial's category all have strong patterns."""
    rng = np.random.default_rng(seed)
    kind, known = rng.integers(2, size=(2, ITEMS))
    own, kinds, common = (rng.normal(size=(count, VOXELS)) for count in (ITEMS, 2, 2))
    data, tables = [], []
    for run, order in enumerate([np.arange(ITEMS), rng.permutation(ITEMS)], 1):
        order = np.arange(ITEMS) if same_order else order
        gain = 1 + np.exp(-np.arange(ITEMS) / 10)[:, None]
        values = gain * (kinds[kind[order]] + common[0]) + np.outer(known[order], common[1])
        values[1:] += 0.5 * kinds[kind[order][:-1]]
        values += memory * known[order, None] * own[order]
        data.append(values + 2 * rng.normal(size=values.shape))
        table = pd.DataFrame({"run": run, "item": order, "trial_type": kind[order]})
        tables.append(table.assign(memory=np.where(known[order], "yes", "no") if run > 1 else None))
    return gf.Patterns.open(np.vstack(data), pd.concat(tables, ignore_index=True))


@pytest.mark.parametrize("same_order", [False, True])
def test_only_an_items_own_pattern_counts(same_order):
    null = gf.item_similarity(patterns := subject(0, same_order), **ASKED)
    assert null.similarity["effect"].abs().max() < 0.012
    assert any(notice.code == "order_followed" for notice in null.notices) == same_order
    by_item = patterns.data[ITEMS:][np.argsort(patterns.table["item"][ITEMS:])]
    correlations = np.corrcoef(patterns.data[:ITEMS], by_item)[:ITEMS, ITEMS:]
    assert null.similarity["same"][0] == pytest.approx(correlations.diagonal().mean())
    assert correlations.diagonal().mean() - correlations.mean() > 0.08  # the unmatched difference

    planted = subject(0, same_order, memory=1.0)
    effects = gf.item_similarity(planted, **ASKED).similarity.set_index("items")["effect"]
    share = (1 / planted.data[planted.table["memory"] == "yes"].var(axis=1)).mean()
    assert effects[["no", "yes", "yes - no"]].tolist() == pytest.approx(
        [0, share, share], abs=0.015
    )


def test_the_commands_give_what_the_functions_do(tmp_path):
    subjects, folders = [subject(seed, memory=0.5) for seed in range(3)], []
    for number, patterns in enumerate(subjects):
        folders.append(str(tmp_path / f"sub-{number}"))
        given = str(patterns.save(tmp_path / f"betas-{number}", report=False))
        flags = ["--first", "run=1", "--split", "memory", "--no-report", "-o", folders[-1]]
        assert main(["items", given, *flags]) == 0
    assert main(["items-group", *folders, "-o", str(tmp_path / "group")]) == 0
    tests = gf.items_group([gf.item_similarity(patterns, **ASKED) for patterns in subjects]).tests
    np.testing.assert_allclose(gf.load(tmp_path / "group").tests["p"], tests["p"], rtol=1e-3)
    assert tests.set_index("contrast")["p"]["item similarity yes - no"] < 0.05


def test_what_cannot_be_paired_or_compared_is_named():
    patterns = subject(0)
    notices = gf.item_similarity(patterns[2:], **ASKED).notices
    assert any("second phase that have no usable partner" in notice for notice in notices)
    table = patterns.table.assign(phase=np.repeat([1, 2], ITEMS), row=range(2 * ITEMS))
    for changes, options, message in [
        ({"run": 1}, {}, "Some run has items of both phases"),
        ({}, {"item": "row"}, "No row has a usable pattern in both phases"),
        ({"trial_type": table["item"]}, {}, "Give the option match a coarser column"),
        ({"memory": "all"}, {"split": "memory"}, "values of memory are: 'all'"),
        ({"memory": table["row"] % 7}, {"split": "memory"}, "one memory in the first phase"),
    ]:
        with pytest.raises(GlmfmriError, match=message):
            gf.item_similarity(patterns, table=table.assign(**changes), first="phase=1", **options)
