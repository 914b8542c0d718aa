"""`glmfmri demo`."""

from pathlib import Path

import numpy as np

from glmfmri.cli.fit import print_contrasts
from glmfmri.cli.inputs import Out
from glmfmri.cli.terminal import progress_display
from glmfmri.datasets import simulate_study
from glmfmri.io.folder import OutputFolder
from glmfmri.workflows.contrasts import name_contrasts
from glmfmri.workflows.first_level import make_plan
from glmfmri.workflows.fit_job import fit_to_folder
from glmfmri.workflows.maps import contrast_stem
from glmfmri.workflows.model import Model
from glmfmri.workflows.runs import Run, open_runs


def demo(*, out: Out = Path("glmfmri-demo")) -> None:
    """Simulate a small study, analyse it and compare the result with the truth."""
    model = Model()
    with progress_display() as progress:
        study = simulate_study(subjects=1, artefacts=False)
        runs = open_runs([Run(run.image(), run.events, tr=run.tr) for run in study.runs(1)], model)
        request = name_contrasts(["faces=face - house"], [run.design for run in runs])
        plan = make_plan(runs, study.anatomy.mask_image(), model)
        result = fit_to_folder(plan, request, OutputFolder(out), progress=progress)
    print_contrasts(result.contrasts, len(runs))
    effect = plan.space.to_columns(out / f"{contrast_stem('', 'faces', 'effect')}.nii.gz")
    planted = study.subject_truth(1).effects
    truth = plan.space.to_columns(study.anatomy.image(planted["face"] - planted["house"]))
    active = truth != 0
    agreement = np.corrcoef(effect[active], truth[active])[0, 1]
    print(f"Where an effect was planted, its estimate correlates {agreement:.2f} with the truth.")
    print(f"The maps are in {out}")
