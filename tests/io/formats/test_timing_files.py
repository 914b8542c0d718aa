from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.stats import gamma

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.design import DesignOptions
from glmfmri.io.formats import AfniEvents, FslEvents, SpmEvents
from glmfmri.runs.run import open_runs

TIMES = 2.0 * np.arange(100)
ONSETS, RT = np.array([10.0, 41, 77, 120, 161]), np.array([0.4, 0.9, 0.5, 1.3, 0.7])


def response(onsets, weights=1.0):
    """The sum of SPM's curve over impulses, written out."""
    lags = TIMES[:, None] - onsets
    curve = (gamma.pdf(lags, 6) - gamma.pdf(lags, 16) / 6) * (lags <= 32)
    return (curve * weights).sum(axis=1) / (gamma.cdf(32, 6) - gamma.cdf(32, 16) / 6)


def task(events, **options):
    design = gf.design_matrix(events, TIMES, **options)
    return design.frame[list(design.task_columns)]


def designs(events, volumes=(100, 100), names=()):
    bold = [np.zeros((count, 2)) for count in volumes]
    for index, name in enumerate(names):
        nib.Nifti1Image(np.zeros((2, 2, 2, volumes[index]), "f4"), np.eye(4)).to_filename(name)
        bold[index] = name
    runs = open_runs([gf.Run(one, events, tr=2.0) for one in bold], DesignOptions())
    return [run.design for run in runs]


def onsets_of(events, **runs):
    return [design.events["onset"].tolist() for design in designs(events, **runs)]


STUDY = [
    {"face": [8.0, 70.5], "house": [40.0, 101.0], "cue": [25.0]},
    {"face": [0.0, 95.0], "house": [33.5, 130.0], "cue": []},
]
VOLUMES = (70, 80)


@pytest.fixture
def four_formats(write, conditions_file, rng):
    for k, run in enumerate(STUDY, 1):
        data = rng.normal(1000, 5, (3, 3, 2, VOLUMES[k - 1])).astype("f4")
        nib.Nifti1Image(data, np.eye(4)).to_filename(f"run-{k}.nii")
        rows = "".join(f"{at}\t6\t{name}\n" for name in run for at in run[name])
        write(f"run-{k}.tsv", "onset\tduration\ttrial_type\n" + rows)
        for name, onsets in run.items():
            write(f"fsl/run{k}/{name}.txt", "".join(f"{at} 6 1\n" for at in onsets) or "0 0 0\n")
        scans = [np.array(onsets) / 2 for onsets in run.values()]
        conditions_file(f"run-{k}.mat", names=list(run), onsets=scans, durations=[3] * 3)
    for name in STUDY[0]:
        lines = [" ".join(f"{at}:6" for at in run[name]) or "*" for run in STUDY]
        write(f"local/{name}.1D", "\n".join(lines))
        total = [at + 140 * k for k, run in enumerate(STUDY) for at in run[name]]
        write(f"global/{name}.1D", "\n".join(map(str, total)))
    named = " ".join(f"{name}=fsl/run*/{name}.txt" for name in STUDY[0])
    return [
        "run-1.tsv run-2.tsv",
        "fsl/run1 fsl/run2 --events-format fsl",
        f"{named} --events-format fsl",
        "local --events-format afni --afni-times local",
        "global --events-format afni --afni-times global --afni-durations 6",
        "run-1.mat run-2.mat --events-format spm --spm-units scans",
    ]


@pytest.mark.parametrize(("command", "maps"), [("fit", "*statmap*"), ("betas", "betas.nii.gz")])
def test_the_same_timing_in_all_four_formats_gives_the_same_maps(four_formats, command, maps):
    results = []
    for k, events in enumerate(four_formats):
        line = f"{command} run-1.nii run-2.nii --tr 2 --events {events} --no-report -o out{k}"
        assert main(line.split()) == 0
        paths = sorted(Path(f"out{k}").glob(maps))
        results.append({p.name: nib.load(p).get_fdata() for p in paths if p.suffix == ".gz"})
    assert results[0] and all(np.isfinite(values).any() for values in results[0].values())
    for other in results[1:]:
        assert list(other) == list(results[0])
        for name, values in other.items():
            np.testing.assert_allclose(values, results[0][name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("local --events-format afni", "--afni-times"),
        ("global --events-format afni --afni-times global", "--afni-durations"),
        ("global --events-format afni --afni-times local --afni-durations 6", "are global"),
        ("run-1.mat run-2.mat --events-format spm", "--spm-units"),
        ("run-2.mat run-1.mat --events-format spm --spm-units scans", "another run number"),
        ("run-1.mat", "--events-format"),
        ("fsl/run1/face.txt", "--events-format"),
        ("fsl/run1 --events-format fsl", "--file-runs 1"),
        ("run-1.tsv --spm-units scans", "needs --events-format spm"),
        ("run-1.tsv --motion run-1.tsv", "--motion-format"),
    ],
)
def test_what_a_file_cannot_say_is_asked_for(four_formats, capsys, events, message):
    assert main(f"fit run-1.nii run-2.nii --tr 2 --events {events} -o out".split()) == 1
    assert message in capsys.readouterr().err


def test_fsl_amplitudes_scale_the_response_uncentred(write):
    write("ev/go.txt", "".join(f"{at}\t0\t{rt}\n" for at, rt in zip(ONSETS, RT, strict=True)))
    write("ev/stop.txt", "0 0 0\n")
    write("ev/miss.txt", "")
    design = gf.design_matrix(FslEvents("ev"), TIMES)
    np.testing.assert_allclose(design.frame["go"], response(ONSETS, RT), atol=1e-9)
    assert (design.task_columns, design.absent) == (("go",), ("miss", "stop"))


def test_fsl_files_pair_with_runs_by_their_numbers(write):
    for run in (2, 10):
        write(f"ev/sub-01_task-x_run-{run}_go.txt", f"{run} 5 1\n")
    assert onsets_of(FslEvents("ev"), names=["run-10.nii", "run-2.nii"]) == [[10], [2]]
    assert designs(FslEvents("ev"))[0].task_columns == ("go",)
    assert onsets_of(FslEvents("ev", run=2), volumes=[100]) == [[10]]
    with pytest.raises(gf.GlmfmriError, match="covers 2 runs but was given for 1"):
        task(FslEvents("ev"))


def test_fsl_conditions_need_as_many_files_each(write):
    a, b = write("a.txt", "5 5 1"), write("b.txt", "50 5 1")
    assert onsets_of(FslEvents({"go": [a, b]})) == [[5], [50]]
    assert onsets_of(FslEvents({"go": a})) == [[5], [5]]
    with pytest.raises(gf.GlmfmriError, match="'go' has 2 timing files but 'stop' has 1"):
        designs(FslEvents({"go": [a, b], "stop": a}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n0\n1\n", "1 column"),
        ("5s\t2\t1\n9\t2\t1\n", "neither"),
        ("5 2 1\n9 n/a 1\n", "line 2"),
        ("5 -2 1\n", "negative"),
    ],
)
def test_faulty_fsl_files_are_refused(write, text, message):
    with pytest.raises(gf.GlmfmriError, match=message):
        task(FslEvents(write("go.txt", text)))


def test_afni_amplitudes_scale_or_modulate_around_the_mean_of_all_runs(write):
    first = " ".join(f"{at}*{rt}" for at, rt in zip(ONSETS, RT, strict=True))
    file = write("go.1D", f"# a remark\n{first}\n\n30*3 -1*0\n")

    def read(amplitudes):
        return task(AfniEvents(file, "local", durations=0, amplitudes=amplitudes, run=1))

    np.testing.assert_allclose(read("scale")["go"], response(ONSETS, RT), atol=1e-9)
    expected = [response(ONSETS), response(ONSETS, RT - np.mean([*RT, 3]))]
    np.testing.assert_allclose(read("modulate")[["go", "go:amplitude"]].T, expected, atol=1e-9)
    with pytest.raises(gf.GlmfmriError, match="--afni-amplitudes"):
        read(None)


def test_afni_events_with_two_amplitudes_and_a_duration(write):
    files = [write("go.1D", "30*5,3:12 90*1,4:2 *"), write("cue.1D", "60")]
    design = gf.design_matrix(
        AfniEvents(files, "local", durations={"cue": 4}, amplitudes="modulate"), TIMES
    )
    assert design.task_columns == ("cue", "go", "go:amplitude_1", "go:amplitude_2")
    assert design.events["duration"].tolist() == [12, 4, 2]
    scaled = task(AfniEvents(files, "local", amplitudes="scale"), duration=0)
    np.testing.assert_allclose(scaled["go_2"], response(np.array([30, 90]), [3, 4]), atol=1e-9)
    np.testing.assert_allclose(scaled["cue"], response(np.array([60])), atol=1e-9)


@pytest.mark.parametrize("nothing", ["*", "* *", "-1", "-1:1"])
def test_an_empty_afni_run_is_absent_not_modelled_before_the_scan(write, nothing):
    files = [write("go.1D", f"10 *\n{nothing}\n"), write("cue.1D", "30\n40\n")]
    first, second = designs(AfniEvents(files, "local", durations=5))
    assert (first.absent, second.absent) == ((), ("go",))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.lists(st.tuples(st.integers(40, 90), st.integers(0, 600)), min_size=1, max_size=4))
def test_global_times_fall_into_runs_of_any_length(write, runs):
    volumes, local = np.array(runs).T * [[1], [0.1]]
    text = " ".join(map(str, local + 2 * (np.cumsum(volumes) - volumes)))
    events = AfniEvents(write("go.1D", text + " *"), "global", durations=1)
    np.testing.assert_allclose(np.ravel(onsets_of(events, volumes=volumes.astype(int))), local)


@pytest.mark.parametrize(
    ("text", "times", "message"),
    [
        ("10,5 30,5\n20\n", "local", "decimal points"),
        ("10 #N/A 30\n20\n", "local", "#N/A"),
        ("10 4 1\n30 4 1\n", "local", "FSL"),
        ("0\n1\n" * 100, "global", "-stim_file"),
        ("10*2 30\n20\n", "local", "same number"),
        ("10 250 450 650", "global", "beyond the runs"),
        ("10\n20\n30\n", "local", "covers 3 runs"),
    ],
)
def test_faulty_afni_files_are_refused(write, text, times, message):
    with pytest.raises(gf.GlmfmriError, match=message):
        designs(AfniEvents(write("go.1D", text), times, durations=1))


def test_runs_in_a_shells_order_are_not_paired_with_afni_lines(write):
    events = AfniEvents(write("go.1D", "10\n20\n"), "local", durations=1)
    with pytest.raises(gf.GlmfmriError, match="order 10, 2"):
        designs(events, names=["run10.nii", "run2.nii"])


def test_onsets_in_scans_stored_as_bytes_do_not_wrap(conditions_file):
    onsets = np.array([6, 42, 78], np.uint8)
    file = conditions_file(names=["active"], onsets=[onsets], durations=[np.uint8(6)])
    events = gf.design_matrix(SpmEvents(file, "scans"), np.uint8(7) * np.arange(96)).events
    assert events["onset"].tolist() == [42, 294, 546]
    assert events["duration"].tolist() == [42] * 3


def serial(columns):
    """Gram-Schmidt in order, without centring or scaling, as SPM's is."""
    q, r = np.linalg.qr(columns)
    return q * np.diag(r)


@pytest.mark.parametrize("orth", [0, 1, None])
def test_spm_modulators_follow_spms_recipe(conditions_file, orth):
    file = conditions_file(
        names=["go", "cue", "none", "dummy"],
        onsets=[ONSETS / 2, [30], [], np.nan],
        durations=[0, 0, [], 0],
        tmod=[1, 0],
        pmod=[[("rt", RT, 2)], []],
        **({} if orth is None else {"orth": [orth]}),
    )
    design = gf.design_matrix(SpmEvents(file, "scans"), TIMES)
    step = np.asarray if orth == 0 else serial
    inputs = step(np.column_stack([ONSETS**0, ONSETS / 60, RT, RT**2]))
    expected = step(np.column_stack([response(ONSETS, weights) for weights in inputs.T]))
    names = ["go", "go:time", "go:rt", "go:rt^2"]
    np.testing.assert_allclose(design.frame[names], expected, atol=1e-9)
    assert design.task_columns == ("cue", *names)
    assert design.absent == ("dummy", "none")


def test_spm_modulators_can_be_tested_and_stay_in_the_table_of_trials(conditions_file, rng):
    file = conditions_file(names=["go"], onsets=[ONSETS], durations=[0], pmod=[[("rt", RT, 2)]])
    data = 100 + response(ONSETS, 3 + 5 * RT**2)[:, None] + rng.normal(0, 1e-3, (100, 4))
    run = gf.Run(data, SpmEvents(file, "seconds"), tr=2.0)
    fit = gf.fit_glm(run, noise="ols", scale="none")
    np.testing.assert_allclose(fit.contrast("go:rt^2").effect, 5, rtol=0.02)
    trials = gf.fit_trials(run, method="lsa", scale="none")
    np.testing.assert_allclose(trials.data[:, 0], 3 + 5 * trials.table["rt"] ** 2, rtol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"durations": [[1, 2]]}, "5 onsets and 2 durations"),
        ({"durations": [-1]}, "event 1 of 'go'"),
        ({"names": ["go", "stop"]}, "2 names, 1 onsets"),
        ({"onsets": ["10"]}, "array of numbers"),
        ({"pmod": [[("rt", RT[:4], 1)]]}, "4 finite values"),
        ({"tmod": [9]}, "0 to 6"),
    ],
)
def test_faulty_spm_files_are_refused(conditions_file, change, message):
    file = conditions_file(**{"names": ["go"], "onsets": [ONSETS], "durations": [0]} | change)
    with pytest.raises(gf.GlmfmriError, match=message):
        task(SpmEvents(file, "seconds"))


def test_a_matlab_file_of_version_7_3_is_refused_with_the_remedy():
    Path("new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))
    with pytest.raises(gf.GlmfmriError, match="'-v7'"):
        task(SpmEvents("new.mat", "seconds"))


def test_an_event_table_is_the_same_design_as_fsls(write):
    table = pd.DataFrame({"onset": ONSETS, "duration": 3.0, "trial_type": "go"})
    file = write("go.txt", "Duration;Onset;Weight\n" + "".join(f"3;{at};1\n" for at in ONSETS))
    pd.testing.assert_frame_equal(task(FslEvents(file)), task(table))


@pytest.mark.parametrize("title", ["Go trials\t\t\n\t\t\n", "# onset duration weight\n"])
def test_a_title_above_an_fsl_file_is_skipped(write, title):
    file = write("go.txt", title + "4,5\t2\t1\n20\t2\t1\n")
    assert onsets_of(FslEvents(file), volumes=[100]) == [[4.5, 20]]


def test_another_subjects_or_runs_file_never_stands_in(write):
    files = [write(f"ev/sub-0{k}_run-1_go.txt", "5 5 1") for k in (1, 2)]
    with pytest.raises(gf.GlmfmriError, match="'sub-01', 'sub-02'"):
        designs(FslEvents("ev"))
    with pytest.raises(gf.GlmfmriError, match="covers 1 run but was given for 2"):
        designs(FslEvents({"go": files[0]}))
