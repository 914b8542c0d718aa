import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmfmri.errors import InputError, OptionError
from glmfmri.io.bids.layout import open_layout
from glmfmri.io.bids.runs import find_runs
from glmfmri.io.bids.selection import Selection
from glmfmri.io.entities import has_entities
from glmfmri.io.sidecars import read_metadata

RAW = "sub-01/func/sub-01_task-a"
PREP = f"derivatives/fmriprep/{RAW}"
BOLD = "desc-preproc_bold.nii.gz"
MNI = "MNI152NLin2009cAsym"


@pytest.fixture
def make(tmp_path):
    """Files by name; a name may come with its JSON content."""

    def make(*files):
        for file in files:
            name, fields = (file, {}) if isinstance(file, str) else file
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(fields) if name.endswith(".json") else "onset\tduration\n1\t1\n"
            (tmp_path / name).write_text(text)
        return tmp_path

    return make


def find(root, **selection):
    return find_runs(open_layout(root), "01", Selection(**selection))


def names(found):
    return [run.bold.name.removeprefix("sub-01_task-a_") for run in found.runs]


def test_indices_compare_as_integers(make):
    root = make(
        *(f"{RAW}_run-{run:02}_events.tsv" for run in (1, 2, 10)),
        *(f"{PREP}_run-{run}_space-{MNI}_{BOLD}" for run in (1, 2, 10)),
    )
    paired = [(run.entities["run"], run.events.name.split("_")[2]) for run in find(root).runs]
    assert paired == [("1", "run-01"), ("2", "run-02"), ("10", "run-10")]
    assert names(find(root, run=["002"])) == [f"run-2_space-{MNI}_{BOLD}"]


@given(st.integers(0, 999), st.integers(0, 999), st.integers(1, 4))
def test_only_indices_lose_their_zeros(first, second, zeros):
    padded = "0" * zeros + str(second)
    assert has_entities({"run": str(first)}, {"run": padded}) == (first == second)
    assert not has_entities({"sub": str(first)}, {"sub": padded})


def test_confounds_lack_the_image_entities_and_masks_have_them(make):
    root = make(
        f"{RAW}_events.tsv",
        f"{PREP}_space-{MNI}_res-2_{BOLD}",
        f"{PREP}_desc-confounds_timeseries.tsv",
        f"{PREP}_desc-brain_mask.nii.gz",
        *(f"{PREP}_space-{MNI}_res-{res}_desc-brain_mask.nii.gz" for res in (1, 2)),
    )
    (run,) = find(root).runs
    assert run.confounds == root / f"{PREP}_desc-confounds_timeseries.tsv"
    assert run.mask == root / f"{PREP}_space-{MNI}_res-2_desc-brain_mask.nii.gz"
    run.mask.unlink()
    assert find(root).runs[0].mask is None


def test_events_and_timing_are_inherited(make):
    root = make(
        "task-a_events.tsv",
        "task-b_events.tsv",
        f"{RAW}_run-2_events.tsv",
        ("task-a_bold.json", {"RepetitionTime": 2, "TaskName": "a"}),
        ("task-b_bold.json", {"RepetitionTime": 9}),
        (f"{RAW}_run-2_bold.json", {"RepetitionTime": 3}),
        *(f"{PREP}_run-{run}_{BOLD}" for run in (1, 2)),
        (f"{PREP}_run-1_desc-preproc_bold.json", {"StartTime": 0.9}),
    )
    first, second = find(root).runs
    assert (first.events, second.events) == (
        root / "task-a_events.tsv",
        root / f"{RAW}_run-2_events.tsv",
    )
    assert read_metadata(first.sidecars) == {"RepetitionTime": 2, "TaskName": "a", "StartTime": 0.9}
    assert read_metadata(second.sidecars) == {"RepetitionTime": 3, "TaskName": "a"}


def test_rival_or_broken_sidecars_are_problems(make):
    root = make(f"{PREP}_acq-x_run-1_{BOLD}", f"{RAW}_acq-x_events.tsv", f"{RAW}_run-1_events.tsv")
    assert "both apply" in find(root).problems["a"]
    (root / f"{RAW}_acq-x_events.tsv").unlink()
    (root / "task-a_bold.json").write_text('{"StartTime": 1,}')
    assert "task-a_bold.json" in find(root).problems["a"]


def test_versions_of_a_run_are_not_extra_runs(make):
    root = make(
        f"{RAW}_events.tsv",
        *(f"{RAW}_echo-{echo}_bold.nii.gz" for echo in (1, 2)),
        *(f"{PREP}_echo-{echo}_{BOLD}" for echo in (1, 2)),
        *(f"{PREP}_space-{space}_{BOLD}" for space in (MNI, "T1w")),
        f"{PREP}_space-MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold.nii.gz",
        f"{PREP}_space-fsLR_den-91k_bold.dtseries.nii",
        f"derivatives/fmriprep/sub-01/func/._sub-01_task-a_space-{MNI}_{BOLD}",
    )
    assert names(found := find(root)) == [f"space-{MNI}_{BOLD}"]
    assert "'T1w'" in found.notices[0] and "'fsLR'" in found.notices[0]
    assert names(find(root, space="T1w")) == [f"space-T1w_{BOLD}"]
    assert names(find(root, space="fsLR")) == ["space-fsLR_den-91k_bold.dtseries.nii"]
    assert names(find(root, echo=2)) == [f"echo-2_{BOLD}"]
    assert "'T1w'" in find(root, space="MNI").problems["a"]


@pytest.mark.parametrize(
    ("key", "labels"),
    [("space", (MNI, "MNI152NLin6Asym")), ("res", "12"), ("echo", "12"), ("rec", ("a", "b"))],
)
def test_an_ambiguous_choice_lists_the_options(make, key, labels):
    root = make(f"{RAW}_events.tsv", *(f"{PREP}_{key}-{label}_{BOLD}" for label in labels))
    assert f"'{labels[0]}', '{labels[1]}'. Choose one with --{key}" in find(root).problems["a"]
    assert names(find(root, **{key: labels[1]})) == [f"{key}-{labels[1]}_{BOLD}"]


def test_one_run_saved_twice_is_refused_and_phase_is_no_run(make):
    root = make(f"{RAW}_events.tsv", *(f"{RAW}_part-{p}_bold.nii.gz" for p in ("mag", "phase")))
    assert names(find(root)) == ["part-mag_bold.nii.gz"]
    make(f"{RAW}_part-mag_bold.nii")
    assert "count twice" in find(root).problems["a"]


@pytest.mark.parametrize(
    "name",
    ["space-fsaverage5_hemi-{}", "space-fsaverage5_hemi-{}_bold", "hemi-{}_space-fsaverage5_bold"],
)
def test_gifti_names_of_every_version(make, name):
    files = [f"{PREP}_{name.format(hemi)}.func.gii" for hemi in "LR"]
    root = make(f"{RAW}_events.tsv", f"{PREP}_desc-confounds_regressors.tsv", *files)
    runs = find(root).runs
    assert [run.geometry for run in runs] == [{"hemi": h, "space": "fsaverage5"} for h in "LR"]
    assert all(run.confounds and not run.is_volume for run in runs)


def test_the_derivatives_are_found_or_listed(make):
    root = make(f"{RAW}_bold.nii.gz", f"derivatives/mriqc/{RAW}_bold.json")
    assert open_layout(root).images.root == root
    assert open_layout(root).notices[0].code == "not_preprocessed"
    make(f"derivatives/old/fmriprep/{RAW}_{BOLD}", f"derivatives/spm/{RAW}_{BOLD}")
    assert open_layout(root).images.root == root / "derivatives/old/fmriprep"
    assert open_layout(root, root / "derivatives/old").images.root.name == "fmriprep"
    make(f"{PREP}_{BOLD}")
    with pytest.raises(InputError, match=r"Several folders.*--derivatives"):
        open_layout(root)


def test_fmriprep_without_series_does_not_fall_back_on_raw_images(make):
    root = make(f"{RAW}_bold.nii.gz", f"{RAW}_events.tsv", f"{PREP}_desc-confounds_timeseries.tsv")
    assert "--level minimal" in find(root).problems["a"]


def test_lost_runs_and_unknown_slice_correction_are_noticed(make):
    root = make(
        "task-a_events.tsv",
        ("task-a_bold.json", {"RepetitionTime": 2, "SliceTiming": [0, 1]}),
        *(f"{RAW}_run-{run}_bold.nii.gz" for run in (1, 2)),
        f"{PREP}_run-1_{BOLD}",
    )
    lost, shifted = find(root).notices
    assert "run-2" in lost and "--start-time" in shifted
    assert find(root, exclude="run-2", start_time=0.5).notices == []


def test_one_subject_is_found_without_entering_the_others(make, monkeypatch):
    root = make(
        "task-a_events.tsv", *(f"{PREP.replace('01', f'{k:02}')}_{BOLD}" for k in range(30))
    )
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: entered.append(str(path)) or scandir(path))
    assert len(find(root).runs) == 1
    assert entered and all(
        "sub-" not in path.removeprefix(str(root)) or "sub-01" in path for path in entered
    )


def test_slips_in_labels_get_a_remedy(make):
    layout = open_layout(make(f"{RAW}_bold.nii.gz"))
    assert layout.subject("sub-01") == "01"
    with pytest.raises(InputError, match="Did you mean '01'"):
        layout.subject("1")
    with pytest.raises(InputError, match="no subject"):
        layout.subject("01/../sub-01")
    with pytest.raises(OptionError, match="sub-03_run-2"):
        Selection(exclude=["03"])


@pytest.mark.parametrize(
    ("raw", "images", "starts"),
    [
        ("rawbids", "derivatives/fmriprep", [""]),
        ("sourcedata/raw", "derivatives/fmriprep-24.1", [""]),
        ("sourcedata", "derivatives", [""]),
        ("sourcedata/raw", "", []),
        ("", "derivatives/fmriprep", []),
    ],
)
def test_raw_data_and_derivatives_are_found_from_either_end(make, raw, images, starts):
    events, bold = Path(raw, f"{RAW}_events.tsv"), Path(images, f"{RAW}_space-{MNI}_{BOLD}")
    others = Path(raw, f"{RAW}_bold.nii.gz"), "sourcedata/freesurfer/sub-01/mri/T1.mgz"
    root = make(*map(str, [events, bold, *others]))
    for start in (raw, images, *starts):
        (run,) = find(root / start).runs
        assert (run.bold, run.events) == (root / bold, root / events)
        assert all(notice.level == "info" for notice in open_layout(root / start).notices)


def test_a_derivative_with_events_of_its_own_keeps_them(make):
    root = make(f"{RAW}_events.tsv", f"{PREP}_events.tsv", f"{PREP}_{BOLD}")
    assert find(root / "derivatives/fmriprep").runs[0].events == root / f"{PREP}_events.tsv"


def test_derivatives_beside_two_raw_datasets_are_a_question(make):
    root = make(f"one/{RAW}_bold.nii.gz", f"{PREP}_{BOLD}")
    assert open_layout(root / "one").images.root == root / "derivatives/fmriprep"
    make(f"two/{RAW}_bold.nii.gz")
    with pytest.raises(InputError, match="may belong to"):
        open_layout(root / "one")
    for named in (root / "one", root / "derivatives/fmriprep"):
        assert open_layout(root / "one", named).images.root == named


def test_images_not_known_to_be_preprocessed_get_a_warning(make):
    root = make(f"for_fmriprep/{RAW}_bold.nii.gz") / "for_fmriprep"
    for layout in (open_layout(root), open_layout(root, root)):
        assert [(n.code, n.level) for n in layout.notices] == [("not_preprocessed", "warning")]
    make(("for_fmriprep/dataset_description.json", {"DatasetType": "derivative"}))
    assert not open_layout(root).notices


def test_images_other_than_preproc_must_be_asked_for_and_name_the_outputs(make):
    aroma = f"{PREP}_space-MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold.nii.gz"
    root = make(f"{RAW}_events.tsv", f"{PREP}_space-{MNI}_{BOLD}", aroma)
    assert find(root).runs[0].geometry == {"space": MNI}
    assert "--desc from 'smoothAROMAnonaggr'" in find(root, space="MNI152NLin6Asym").problems["a"]
    (run,) = find(root, desc="smoothAROMAnonaggr").runs
    assert run.geometry == {"space": "MNI152NLin6Asym", "inputdesc": "smoothAROMAnonaggr"}


@pytest.mark.parametrize("grids", [[""], ["", "_res-2"]])
@pytest.mark.parametrize("has_sidecar", [True, False])
def test_a_series_takes_no_timing_from_its_siblings(make, grids, has_sidecar):
    root = make("task-a_events.tsv", ("task-a_bold.json", {"RepetitionTime": 1}))
    for grid in grids:
        first, second = (f"{PREP}{acq}_space-{MNI}{grid}_desc-preproc" for acq in ("", "_acq-mb"))
        make(f"{first}_bold.nii.gz", f"{second}_bold.nii.gz")
        make((f"{first}_bold.json", {"RepetitionTime": 2, "StartTime": 0.9}))
        if has_sidecar:
            make((f"{second}_bold.json", {"RepetitionTime": 1}))
    runs = find(root, res="2" if len(grids) > 1 else None).runs
    assert [read_metadata(run.sidecars) for run in runs] == [
        {"RepetitionTime": 2, "StartTime": 0.9},
        {"RepetitionTime": 1},
    ]


def test_a_runs_own_events_settle_what_its_siblings_leave_in_doubt(make):
    runs = [f"{RAW}{name}" for name in ("_acq-mb", "_run-1", "_acq-mb_run-1")]
    root = make(*(f"{run}_{end}" for run in runs for end in ("bold.nii.gz", "events.tsv")))
    assert {run.events for run in find(root).runs} == {root / f"{run}_events.tsv" for run in runs}


def test_a_named_mask_is_the_nearest_in_the_series_space(make):
    anat = "derivatives/fmriprep/sub-01/anat/sub-01"
    root = make(
        *(f"{RAW}_dir-{way}_events.tsv" for way in ("AP", "PA")),
        *(f"{PREP}_dir-{way}_space-{MNI}_{BOLD}" for way in ("AP", "PA")),
        own := f"{PREP}_dir-AP_space-{MNI}_label-GM_mask.nii.gz",
        shared := f"{anat}_space-{MNI}_res-1_label-GM_mask.nii.gz",
        *(f"{anat}_label-{label}_mask.nii.gz" for label in ("GM", "WM")),
    )
    found = find(root, mask_name="label-GM_mask")
    assert [run.mask for run in found.runs] == [root / own, root / shared]
    assert "no image *label-WM_mask" in find(root, mask_name="label-WM_mask").problems["a"]
    assert names(find(root, dir="PA")) == [f"dir-PA_space-{MNI}_{BOLD}"]


@pytest.mark.parametrize("own", ["ACPC", "native"])
def test_a_template_goes_before_a_subjects_own_space(make, own):
    root = make(f"{RAW}_events.tsv", *(f"{PREP}_space-{space}_{BOLD}" for space in (MNI, own)))
    assert names(found := find(root)) == [f"space-{MNI}_{BOLD}"]
    assert f"'{own}'" in found.notices[0]
