import nibabel as nib
import numpy as np


def test_trial_estimates_say_how_runs_are_counted_and_what_the_masks_lose(study):
    study.add("01", 2)
    files = study.add("01", 5)
    mask = nib.load(files.mask)
    smaller = np.ones(mask.shape, np.uint8)
    smaller[-1] = 0
    nib.save(nib.Nifti1Image(smaller, mask.affine), files.mask)
    study.run({"trials": {}})
    (sidecar,) = study.out.rglob("sub-*_betas.json")
    text = sidecar.read_text()
    assert "in the order run-2, run-5" in text
    assert "80% of the largest brain mask" in text
