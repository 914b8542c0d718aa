import numpy as np
import pytest
from matplotlib.text import Text

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.errors import InputError, OptionError
from glmfmri.report import plot_map


def test_a_gifti_study_holds_its_truth_and_both_hemispheres_share_a_figure(tmp_path):
    quiet = {"artefacts": False, "noise_sd": 0.05, "trial_sd": 0, "delay_sd": 0}
    study = simulate_study(surface="gifti", vertices=642, subjects=1, runs=1, volumes=60, **quiet)
    write_bids(study, tmp_path)
    contrasts = []
    for side in "LR":
        (bold,), (mesh,) = (
            tmp_path.rglob(f"*hemi-{side}*.{kind}.gii") for kind in ("func", "surf")
        )
        fit = gf.fit_glm(gf.Run(bold, study.events()), mesh=mesh, noise="ols")
        contrasts.append(fit.contrast("face"))
    effect = np.concatenate([contrast.effect for contrast in contrasts])
    planted = study.subject_truth().effects["face"]
    assert planted.max() > 1 and np.isnan(effect).sum() > 40  # the medial wall
    np.testing.assert_allclose(effect[np.isfinite(effect)], planted, atol=0.2)

    written = {text.get_text() for text in plot_map(contrasts[::-1]).findobj(Text)}
    assert {"Left, lateral", "Right, lateral"} <= written
    with pytest.raises(InputError, match="a left and a right"):
        plot_map([contrasts[0]] * 2)


@pytest.mark.parametrize("options", [{"vertices": 642}, {"surface": "cifti", "columns": 9}])
def test_options_that_would_do_nothing_are_refused(options):
    with pytest.raises(OptionError, match="surface"):
        simulate_study(**options)
