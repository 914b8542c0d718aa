"""Variants equal the same studies run alone, and compute only what they change."""

import copy
import shutil
from collections import Counter

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.engine.step import Step
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.runs.plan import Plan

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")]

MAIN = {
    "model": {"noise": "ols"},
    "contrasts": {"faces": "face - house"},
    "regions": {"spheres": {"ball": [0, 3, 3, 3], "far": [12, 3, 3, 3]}},
    "groups": {"all": {}, "aged": {"formula": "age"}},
}
VARIANTS = {
    "wide": {"model": {"smooth": 6}},
    "loose": {"groups": {"all": {"threshold": "uncorrected", "alpha": 0.3}}},
    "fewer": {"input": {"exclude": "sub-04"}},
    "halved": {"contrasts": {"faces": "0.5 * face - 0.5 * house"}},
}
MODEL = MAIN | {"variants": VARIANTS}


def run_both_levels(study, model, **options):
    """The participant level's result, and a count of the runs read and of each step's jobs done."""
    work, read, run = Counter(), Plan._same_series, Step.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plan, "_same_series", lambda *a, **k: work.update(["read"]) or read(*a, **k))
        patch.setattr(Step, "run", lambda *a, **k: work.update([a[0].name]) or run(*a, **k))
        result = study.run(model, **options)
        study.run(model, level="group", **options)
    return result, work


@pytest.fixture(scope="module")
def _done(tmp_path_factory, make_study):
    study = make_study(tmp_path_factory.mktemp("variants"))
    for subject in ("01", "02", "03", "04"):
        study.add(subject)
    ages = "".join(f"sub-0{k}\t{20 + k * k}\n" for k in range(1, 5))
    (study.root / "participants.tsv").write_text(f"participant_id\tage\n{ages}")
    return study, *run_both_levels(study, MODEL)


@pytest.fixture
def done(_done, tmp_path):
    study = copy.copy(_done[0])
    study.out = shutil.copytree(study.out, study.out.with_name(tmp_path.name))
    return study


def test_variants_compute_only_what_they_change(_done):
    _, result, work = _done
    steps = {name: sum(len(o.steps) for o in own.outcomes) for name, own in result.variants.items()}
    assert steps == {"wide": 4, "loose": 0, "fewer": 0, "halved": 4} and not result.failed
    assert work["read"] == 4 + 4  # the main model and the smoothed one
    assert work["group"] == 2 + 2 + 1 + 2 + 2


def test_the_table_and_the_shares_equal_those_of_separate_studies(_done, tmp_path):
    study = _done[0]
    table = pd.read_table(study.out / "group/variants.tsv").query("analysis == 'all'")
    run_both_levels(study, MAIN | {"model": {"noise": "ols", "smooth": 6}}, out=tmp_path)
    alone = pd.read_table(next((tmp_path / "group/all").glob("*tests_regions.tsv")))
    regions = table[table["region"].notna()].groupby("variant")
    for column in ("effect", "ci_low", "p_fwe"):
        np.testing.assert_allclose(regions.get_group("wide")[column], alone[column], rtol=1e-6)
    effects = regions["effect"].first()
    assert effects["halved"] == pytest.approx(effects["main"] / 2, rel=1e-4)
    assert regions["subjects"].first().to_dict() == dict.fromkeys(effects.index, 4) | {"fewer": 3}

    def read(folder, pattern):
        return nib.load(next(folder.glob(pattern))).get_fdata().ravel()

    folders = [study.out, tmp_path, *(study.out / "variants" / name for name in [*VARIANTS][1:])]
    z = [read(folder, "group/all/*stat-z_statmap.nii.gz") for folder in folders]
    signs = np.sign([read(folder, "group/all/*thresholded.nii.gz") for folder in folders])
    kept = signs != 0
    maps = table.query("measure == 'Maps'")
    assert [*maps["variant"]] == ["main", *VARIANTS] and kept[0].any()
    np.testing.assert_allclose(maps["correlation"], np.corrcoef(z)[0], atol=1e-5)
    dice = 2 * (signs * signs[0] > 0).sum(axis=1) / (kept.sum(axis=1) + kept[0].sum())
    np.testing.assert_allclose(maps["overlap"], dice, atol=1e-5)
    shares = read(study.out, "group/*variantsAll_stat-share_statmap.nii.gz")
    # Halving a contrast leaves its test as it was, and so is no further support.
    np.testing.assert_array_equal(z[0], z[-1])
    signs = signs[:-1]
    np.testing.assert_allclose(
        shares, np.maximum((signs > 0).mean(0), (signs < 0).mean(0)), atol=1e-6
    )
    assert gf.load(study.out, "fit", subject="01").record.model.smooth is None


def test_a_rerun_does_nothing_and_a_changed_variant_outdates_the_comparison(done):
    assert not run_both_levels(done, MODEL)[1]
    changed = MAIN | {"variants": VARIANTS | {"wide": {"model": {"smooth": 4}}}}
    with pytest.raises(InputError, match=r"(?s)In \[variants.wide\].*smooth is 4"):
        done.run(changed, level="group")
    assert done.run(changed).tally == "4 unchanged"
    assert not (done.out / "group/variants.tsv").exists()
    assert main(["restore", str(done.out)]) == 0
    assert not run_both_levels(done, MODEL)[1]


def test_a_removed_variant_is_set_aside(done):
    work = run_both_levels(done, MAIN | {"variants": {"loose": VARIANTS["loose"]}})[1]
    assert work == {"variants": 1} and not done.maps(out=done.out / "variants/wide")
    assert {*pd.read_table(done.out / "group/variants.tsv")["variant"]} == {"main", "loose"}
    done.run(MAIN, level="group")
    assert not (done.out / "group/variants.tsv").exists()


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        (
            {"same": {"model": {"noise": "ols", "hrf": "spm"}}},
            "same.*changes nothing from the main",
        ),
        ({"a": VARIANTS["wide"], "b": VARIANTS["wide"]}, "changes nothing from a"),
        ({"a": {"smooth": 8}}, r"variants.a.*Put smooth under \[model\]"),
        ({"a": {"groups": {"al": {"alpha": 0.1}}}}, r"no \[groups.al\]"),
        ({"main": VARIANTS["wide"]}, "called 'main'"),
        ({"a": {"model": {"modulators": "rt"}}}, "(?s)variants.a.*no column 'rt'"),
        ({"a": {"group": {"formula": "iq"}}}, "variants.a.*no column 'iq'"),
    ],
)
def test_a_slip_in_a_variant_stops_the_study_before_any_work(_done, tmp_path, variants, message):
    with pytest.raises(GlmfmriError, match=message):
        _done[0].run(MAIN | {"variants": variants}, out=tmp_path)
    assert not _done[0].maps(out=tmp_path)


def test_a_dry_run_of_either_level_shows_the_variants(done, tmp_path, capsys):
    lines = ['model.noise = "ols"', 'contrasts.faces = "face - house"']
    (file := tmp_path / "m.toml").write_text("\n".join([*lines, "variants.wide.model.smooth = 6"]))
    for level, shown in ("participant", "model.smooth = 6"), ("group", "faces"):
        assert done.command("--model", file, "--dry-run", level=level) == 0
        lines = capsys.readouterr().out.splitlines()
        assert any(line.startswith("Variant wide: ") and shown in line for line in lines)
