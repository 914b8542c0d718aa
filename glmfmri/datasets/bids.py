"""A simulated study as a BIDS dataset, with fMRIPrep-style derivatives and its truth."""

from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import ArrayLike

from glmfmri.datasets.anatomy import Anatomy, set_repetition_time
from glmfmri.datasets.cortex import SIDES, Cortex
from glmfmri.datasets.study import SimulatedStudy
from glmfmri.io.grid import gzip_pieces
from glmfmri.io.space import Space
from glmfmri.io.stacks import stored_volumes
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import OutputFolder, Transaction
from glmfmri.version import __version__

DERIVATIVES = "derivatives/fmriprep"
# Validators and pipelines leave sourcedata alone, whereas a second derivative would be a choice.
TRUTH = "sourcedata/truth"
SPACE = "MNI152NLin2009cAsym"

_README = f"""\
Simulated task fMRI, made by glmfmri. No person was scanned.

{DERIVATIVES} imitates the output of fMRIPrep, which was not run. The raw images are
the same as the preprocessed ones: they already lie in template space. A study on surfaces has no
raw images.

{TRUTH} holds what was planted, and truth.json there holds the options that make
the same study again.
"""
_PARTICIPANT_COLUMNS = {
    "age": {"Description": "Simulated age", "Units": "year"},
    "group": {
        "Description": "Simulated group",
        "Levels": {"control": "Odd-numbered subjects", "patient": "Even-numbered subjects"},
    },
}


def write_bids(study: SimulatedStudy, folder: str | Path, progress: Progress = no_progress) -> None:
    """Write the whole `study` into `folder`, holding one run in memory at a time.

    >>> from pathlib import Path
    >>> from glmfmri.datasets import simulate_study, write_bids
    >>> _ = write_bids(simulate_study(subjects=1, runs=1, volumes=40, voxel_size=12), "bids")
    >>> Path("bids/participants.tsv").exists()
    True
    """
    options = study.options
    subjects, runs = range(1, options.subjects + 1), range(1, options.runs + 1)
    # Plain columns, and a design that does not fit, are refused before anything is written.
    mask = igzip.compress(study.anatomy.mask_image().to_bytes(), mtime=0)
    for subject in subjects:
        for run in runs:
            study.events(subject, run)
    output = OutputFolder(folder, job="simulate")
    with output.transaction() as out:
        out.write_text(".bidsignore", f"{output.manifest_path.name}\n")
        out.provenance.update(version=__version__, options=options.model_dump(mode="json"))
        _write_description(out, study)
        _write_group_truth(out, study)
        for subject in subjects:
            planted = {f"run-{run}": _write_run(out, study, subject, run, mask) for run in runs}
            _write_subject(out, study, subject, planted)
            progress("Simulating", subject, options.subjects)


def _write_description(out: Transaction, study: SimulatedStudy) -> None:
    """Write the files that describe the raw dataset and its derivatives as a whole."""
    simulator = {"Name": "glmfmri", "Version": __version__, "Description": "Simulation"}
    common = {"BIDSVersion": "1.10.0", "License": "CC0", "Authors": ["glmfmri simulate"]}
    raw = {"Name": "Simulated task fMRI", "DatasetType": "raw", "GeneratedBy": [simulator]}
    derived = {
        "Name": "Simulated task fMRI in the layout of fMRIPrep",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "fmriprep", "Description": "Imitated, not run"}, simulator],
        "SourceDatasets": [{"URL": "../.."}],
    }
    out.write_json("dataset_description.json", raw | common)
    out.write_json(f"{DERIVATIVES}/dataset_description.json", derived | common)
    # fMRIPrep ignores its confounds in the same way: BIDS has no name for them yet.
    out.write_text(f"{DERIVATIVES}/.bidsignore", "*_timeseries.tsv\n*_timeseries.json\n")
    out.write_text("README", _README)
    out.write_table("participants.tsv", study.participants)
    out.write_json("participants.json", _PARTICIPANT_COLUMNS)
    out.write_json(f"task-{study.options.task}_bold.json", _timing(study))


def _timing(study: SimulatedStudy) -> dict[str, Any]:
    options = study.options
    return {
        "TaskName": options.task,
        "RepetitionTime": options.tr,
        "SliceTimingCorrected": True,
        "StartTime": options.start_time,
    }


def _write_run(
    out: Transaction, study: SimulatedStudy, subject: int, number: int, mask: bytes
) -> dict[str, Any]:
    """Write one run's files, and return its entry in the subject's truth."""
    run, label, timing = study.run(subject, number), study.label(subject), _timing(study)
    name = f"{label}_task-{study.options.task}_run-{number}"
    raw, derived = f"{label}/func/{name}", f"{DERIVATIVES}/{label}/func/{name}"

    def write_image(ending: str, content: bytes, sidecar: dict[str, Any]) -> None:
        out.write_bytes(f"{derived}_{ending}", content)
        out.write_json(f"{derived}_{ending.partition('.')[0]}.json", sidecar)

    out.write_table(f"{raw}_events.tsv", run.events)
    if not isinstance(brain := run.anatomy, Cortex):
        out.write_bytes(f"{raw}_bold.nii.gz", bold := _compressed(brain, run.data, run.tr))
        write_image(
            f"space-{SPACE}_desc-preproc_bold.nii.gz", bold, timing | {"SkullStripped": True}
        )
        write_image(f"space-{SPACE}_desc-brain_mask.nii.gz", mask, {"Type": "Brain"})
    elif study.options.surface == "cifti":
        write_image(f"space-{brain.space_label}_bold.dtseries.nii", run.image().to_bytes(), timing)
    else:
        for side in SIDES:
            series = brain.hemisphere_image(run.data, side).to_bytes()
            write_image(f"hemi-{side}_space-{brain.space_label}_bold.func.gii", series, timing)
    out.write_table(f"{derived}_desc-confounds_timeseries.tsv", run.confounds)
    out.write_json(f"{derived}_desc-confounds_timeseries.json", run.confounds_sidecar)
    _write_maps(out, f"{TRUTH}/{label}/{name}_amplitudes", run.anatomy, run.truth.amplitudes)
    return {"spikes": run.truth.spikes.tolist(), "non_steady": run.truth.non_steady}


def _write_group_truth(out: Transaction, study: SimulatedStudy) -> None:
    """Write the population's planted effects and regions, and the simulation's options."""
    truth = study.truth
    numbers = {name: number for number, name in enumerate(truth.regions, 1)}
    labels = np.sum([numbers[name] * region for name, region in truth.regions.items()], axis=0)
    _write_maps(out, f"{TRUTH}/effects", study.anatomy, [*truth.effects.values()])
    _write_maps(out, f"{TRUTH}/regions", study.anatomy, labels)
    description = {
        "version": __version__,
        "unit": "percent of the voxel's mean",
        "conditions": list(truth.effects),
        "regions": numbers,
        "options": study.options.model_dump(mode="json"),
    }
    out.write_json(f"{TRUTH}/truth.json", description)


def _write_subject(
    out: Transaction, study: SimulatedStudy, subject: int, runs: dict[str, Any]
) -> None:
    """Write what was planted in a subject and their `runs`, and any meshes."""
    truth, label = study.subject_truth(subject), study.label(subject)
    stem = f"{TRUTH}/{label}/{label}"
    _write_maps(out, f"{stem}_effects", study.anatomy, [*truth.effects.values()])
    _write_maps(out, f"{stem}_patterns", study.anatomy, [*truth.patterns.values()])
    _write_maps(out, f"{stem}_noiselevel", study.anatomy, truth.noise.level)
    noise = {"kind": truth.noise.kind, "sd": truth.noise.sd, "levels": truth.noise.levels}
    out.write_json(f"{stem}_truth.json", {"delays": truth.delays, "noise": noise, "runs": runs})
    if isinstance(cortex := study.anatomy, Cortex):
        for side, mesh in cortex.meshes.items():
            name = f"{label}_hemi-{side}_space-{cortex.space_label}_midthickness.surf.gii"
            out.write_bytes(f"{DERIVATIVES}/{label}/anat/{name}", mesh.to_bytes())


def _write_maps(out: Transaction, stem: str, anatomy: Anatomy, maps: ArrayLike) -> None:
    """Write labels (voxels,) or values (maps, voxels), so that conditions name no files."""
    if isinstance(anatomy, Cortex):
        out.write_bytes(f"{stem}.dscalar.nii", anatomy.image(np.asarray(maps)).to_bytes())
    else:
        out.write_bytes(f"{stem}.nii.gz", _compressed(anatomy, np.asarray(maps)))


def _compressed(anatomy: Anatomy, rows: np.ndarray, tr: float | None = None) -> bytes:
    """(volumes, voxels) as a float32 .nii.gz, a volume at a time: the grid is mostly empty.

    Labels (voxels,) are stored as bytes.
    """
    if rows.ndim == 1:
        return igzip.compress(anatomy.image(rows, np.uint8).to_bytes(), mtime=0)
    header = anatomy.image(rows[0]).header
    header.set_data_shape((*anatomy.mask.shape, len(rows)))
    if tr is not None:
        set_repetition_time(header, tr)
    return b"".join(gzip_pieces(stored_volumes(header, Space(anatomy.mask), rows, 0)))
