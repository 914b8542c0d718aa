import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.design.strategies import MOTION
from glmfmri.errors import InputError, OptionError
from glmfmri.io.formats import AfniCensor
from glmfmri.runs.opening import open_plan

TIMES = 2.0 * np.arange(150)


@pytest.fixture
def fmriprep(rng):
    """Volume 0 is not steady, and volume 40 moves by 1 mm."""
    names = [*MOTION, "global_signal", "csf", "a_comp_cor_00", "a_comp_cor_01"]
    table = pd.DataFrame(rng.normal(0, 1e-4, (150, len(names))), columns=names)
    return table.assign(
        framewise_displacement=0.1 + 0.9 * np.eye(150)[40],
        non_steady_state_outlier00=np.eye(150)[0],
        cosine00=np.cos(np.pi * (np.arange(150) + 0.5) / 150),
    )


def censored(design):
    return np.flatnonzero(~design.kept).tolist()


@pytest.mark.parametrize("respell", [str.upper, lambda name: name.replace("_", " ").title()])
def test_fmripreps_table_is_known_under_retyped_headers(blocks, fmriprep, respell):
    for options in ({}, {"motion": 12, "compcor": 2, "tissue": "csf", "censor_fd": 0.5}):
        clean, retyped = (
            gf.design_matrix(blocks, TIMES, table, **options)
            for table in (fmriprep, fmriprep.rename(columns=respell))
        )
        np.testing.assert_array_equal(retyped.frame, clean.frame)
        assert censored(retyped) == censored(clean)


def test_fmripreps_table_gives_motion_and_any_other_is_used_whole(blocks, fmriprep):
    design = gf.design_matrix(blocks, TIMES, fmriprep)
    assert (design.confound_columns, censored(design)) == (MOTION, [0])
    chosen = fmriprep[[*MOTION, "csf"]]
    assert gf.design_matrix(blocks, TIMES, chosen).confound_columns == (*MOTION, "csf")
    for wanted, count in [("csf", 1), ("*", 11)]:
        design = gf.design_matrix(blocks, TIMES, fmriprep, confound_columns=wanted)
        assert len(design.confound_columns) == count


def test_strategies_are_keywords_wherever_confounds_are(scan, blocks, fmriprep):
    options = {"motion": 24, "compcor": 1, "censor_fd": 0.5, "censor_before": 1, "censor_after": 2}
    run = gf.Run(scan(), blocks, fmriprep)
    design = gf.fit_glm(run, noise="ols", **options).runs[0].design
    assert design.frame.equals(gf.design_matrix(blocks, TIMES, fmriprep, **options).frame)
    assert design.confound_columns[24:] == ("a_comp_cor_00", "cosine00")
    assert (design.drift_columns, censored(design)) == ((), [0, 39, 40, 41, 42])
    by_hand = gf.Run(
        run.bold, blocks, design.frame[list(design.confound_columns)], censor=~design.kept
    )
    np.testing.assert_allclose(
        gf.fit_trials(run, method="lsa", **options).data,
        gf.fit_trials(by_hand, method="lsa", drift="none").data,
    )


def test_a_strategy_keeps_the_other_columns_of_a_table_made_by_hand(blocks, fmriprep):
    table = fmriprep[list(MOTION)].assign(pupil=np.sin(TIMES))
    table.loc[70:, "trans_x"] += 1
    design = gf.design_matrix(blocks, TIMES, table, motion=0, censor_fd=0.5)
    assert (design.confound_columns, censored(design)) == (("pupil",), [70])
    design = gf.design_matrix(blocks, TIMES, [fmriprep, table[["pupil"]], np.cos(TIMES)])
    assert design.confound_columns == (*MOTION, "pupil", "confound_1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censor_after": 1}, "need censor_fd"),
        ({"compcor_mask": "temporal"}, "needs compcor"),
        ({"compcor": 1, "drift": "polynomial"}, "need the cosines"),
        ({"extra_tables": "desc-physio_timeseries.tsv"}, "BOLD file's name"),
        ({"motion": 24, "confounds": None}, "no confounds for 'motion'"),
        ({"censor_df": 1}, "Did you mean 'censor_fd'"),
    ],
)
def test_an_option_that_could_do_nothing_is_refused(blocks, fmriprep, options, message):
    with pytest.raises(OptionError, match=message):
        gf.design_matrix(blocks, TIMES, **({"confounds": fmriprep} | options))


def test_flags_choose_confounds_and_find_further_tables(scan, blocks, fmriprep, fit_command):
    bold = scan("fmriprep/sub-11/func/sub-11_task-t_run-1_space-MNI_desc-preproc_bold.nii")
    blocks.to_csv("events.tsv", sep="\t", index=False)
    fmriprep.to_csv("confounds.tsv", sep="\t", index=False)
    given = [bold, "--events", "events.tsv", "--confounds", "confounds.tsv"]
    assert list(fit_command(*given)[1])[2:9] == [*MOTION, "drift_1"]
    for dataset, desc in [("fmriprep", "physio"), ("tedana", "noise")]:
        (folder := Path(dataset, "sub-11", "func")).mkdir(parents=True, exist_ok=True)
        for run in (1, 2):
            table = pd.DataFrame({f"{desc}{run}": np.sin(TIMES * len(desc))})
            table.to_csv(
                folder / f"sub-11_task-t_run-0{run}_desc-{desc}_timeseries.tsv", index=False
            )
    patterns = ["desc-physio_timeseries.tsv", "tedana/desc-noise_timeseries.tsv"]
    flags = ["--motion", "12", "--censor-fd", "0.5", "--extra-tables", *patterns]
    effect, design = fit_command(*given, *flags)
    assert list(design)[14:17] == ["physio1", "noise1", "drift_1"]
    assert json.loads(Path("out/run-1_design.json").read_text())["CensoredVolumes"] == [0, 40]
    assert effect == pytest.approx(2, abs=0.05)
    assert main(["report", "out"]) == 0
    assert "framewise displacement over 0.5 mm" in Path("out/report.html").read_text("utf-8")
    with pytest.raises(InputError, match="no sub-11_task-t_run-1_desc-lost_timeseries"):
        gf.fit_glm(gf.Run(bold, blocks), extra_tables="desc-lost_timeseries.tsv")


def test_only_the_confounds_in_use_are_checked(tmp_path, blocks, fmriprep):
    path = tmp_path / "confounds.tsv"
    table = fmriprep.assign(csf=["#DIV/0!", *range(149)], extra=TIMES)
    table.rename(columns={"extra": "a_comp_cor_01"}).to_csv(path, sep="\t", index=False)
    assert gf.design_matrix(blocks, TIMES, path).confound_columns == MOTION
    for options, message in [
        ({"tissue": "csf"}, "line 2: 'csf' is '#DIV/0!'"),
        ({"confound_columns": "a_comp_cor_0?"}, "more than one column is named"),
        ({"compcor": 2}, "more than one column is named"),
    ]:
        with pytest.raises(InputError, match=message):
            gf.design_matrix(blocks, TIMES, path, **options)


def test_afnis_censor_file_censors_and_is_no_confound(scan, blocks, fit_command):
    keep = ~np.isin(range(300), [5, 6, 170])
    np.savetxt("censor.1D", keep, "%d")
    np.savetxt("first.1D", keep[:150], "%d")
    np.savetxt("flags.txt", keep[:150], "%d")
    blocks.to_csv("events.tsv", sep="\t", index=False)
    fit_command(
        scan(), scan("run-2.nii", seed=1), "--events", "events.tsv", "--censor", "censor.1D"
    )
    saved = [json.loads(Path(f"out/run-{k}_design.json").read_text()) for k in (1, 2)]
    assert [each["CensoredVolumes"] for each in saved] == [[5, 6], [20]]
    for censor in ("first.1D", AfniCensor("flags.txt")):
        assert censored(gf.design_matrix(blocks, TIMES, censor=censor)) == [5, 6]
    with pytest.raises(InputError, match="packages disagree"):
        gf.design_matrix(blocks, TIMES, censor="flags.txt")
    with pytest.raises(InputError, match="Give it as censor"):
        gf.design_matrix(blocks, TIMES, "first.1D")
    (notice,) = gf.design_matrix(blocks, TIMES, "flags.txt").notices
    assert (notice.code, notice.level) == ("flags_as_confound", "warning")


def test_the_motion_that_is_checked_is_from_the_one_reading_of_the_confounds(tmp_path, rng):
    motion = pd.DataFrame(rng.normal(0, 0.01, (40, 6)), columns=MOTION)
    motion.to_csv(file := tmp_path / "confounds.tsv", sep="\t", index=False)
    events = pd.DataFrame({"onset": [10, 40], "duration": 10, "trial_type": "a"})
    run = gf.Run(rng.normal(100, 1, (40, 5)), events, file, tr=2)
    plan = open_plan(run, None, gf.Model(confound_columns="trans_x"))
    file.unlink()
    np.testing.assert_allclose(plan.motion[0][list(MOTION)], motion)
