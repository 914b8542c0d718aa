"""An analysis is one short file and an entry in the registry. All else follows from those."""

import runpy
import sys
from importlib import reload
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri import analyses, cli
from glmfmri.cli.app import run_command
from glmfmri.engine.registry import REGISTRY, Entry
from glmfmri.errors import OptionError
from glmfmri.study import tables

HERE = Path(__file__).parent
ENTRY = Entry("analyses.toy", "rise", "participant", public=("rise",), command="rise")
MODEL = {"rise": {"span": 4}}


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analyses, "__path__", [*analyses.__path__, str(HERE)])
        patch.setitem(REGISTRY, "rise", ENTRY)
        reload(tables), reload(gf)  # they read the registry as they are imported
        yield
    reload(tables), reload(gf)
    del sys.modules["glmfmri.analyses.toy"]
    vars(gf).pop("rise", None)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = runpy.run_path(HERE.parent / "study" / "conftest.py")["Study"](
        tmp_path_factory.mktemp("toy")
    )
    study.files = [study.add(subject) for subject in ("01", "02", "03", "04")]
    return study


def expected(files, span=4):
    series = nib.load(files.bold).get_fdata()
    return series[..., -span:].mean(axis=-1) - series[..., -2 * span : -span].mean(axis=-1)


def test_it_is_short():
    assert len((HERE / "toy.py").read_text().splitlines()) < 100


def test_it_has_a_function_whose_result_is_shown_saved_and_loaded(study, tmp_path):
    files = study.files[0]
    result = gf.rise(gf.Run(files.bold, files.events, tr=2), files.mask, span=4)
    np.testing.assert_allclose(result.image().get_fdata(), expected(files), atol=1e-3)
    assert "How many volumes" in gf.rise.__doc__ and "<th>Mean rise</th>" in result._repr_html_()
    assert result.offers()["rise"].sided == "positive"
    loaded = gf.load(result.save(tmp_path, report=False))
    assert type(loaded) is type(result) and loaded.by_run.equals(result.by_run)
    np.testing.assert_allclose(loaded.rise, result.rise, rtol=1e-6)
    with pytest.raises(OptionError, match=r"no option 'spam'.*span"):
        gf.rise(gf.Run(files.bold, files.events, tr=2), spam=5)


def test_it_has_a_command_with_a_dry_run(study, tmp_path, capsys):
    files, out = study.files[0], tmp_path / "out"
    words = ["rise", files.bold, "--events", files.events, "--mask", files.mask, "--span", 3]
    words, commands = (
        [*map(str, [*words, "--tr", 2, "--no-report", "-o", out])],
        cli.COMMANDS | {"rise": ""},
    )
    assert run_command(commands, [*words, "--dry-run"]) == 0 and not out.exists()
    assert run_command(commands, words) == 0 and "Mean rise" in capsys.readouterr().out
    np.testing.assert_allclose(gf.load(out).image().get_fdata(), expected(files, 3), atol=1e-3)


def test_it_has_a_table_a_cache_a_report_and_a_group_test(study):
    assert study.run({"rise": {"span": 1}}).tally == "4 done"
    assert {outcome.steps for outcome in study.run(MODEL).outcomes} == {("rise",)}
    assert study.run(MODEL).tally == "4 unchanged"
    rises = [expected(files) for files in study.files]
    loaded = gf.load(study.out, "rise", subject="02")
    np.testing.assert_allclose(loaded.image().get_fdata(), rises[1], atol=1e-3)

    (page,) = gf.write_report(study.out, ["01"])
    assert all(text in page.read_text() for text in ("Mean rise", "compared with those before"))
    assert "could not be drawn" not in page.read_text()

    study.run(MODEL, level="group")
    (t,) = study.maps("*contrast-rise_stat-t_statmap.nii.gz").values()
    np.testing.assert_allclose(t, stats.ttest_1samp(rises, 0).statistic, atol=2e-3)
