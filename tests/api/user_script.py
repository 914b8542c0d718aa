"""A user's script, which is checked and never run. mypy must reject just the marked lines."""

from pathlib import Path

import glmfmri as gf
from glmfmri.datasets import simulate_study

run = gf.Run("bold.nii.gz", Path("events.tsv"), "confounds.tsv")
fit = gf.fit_glm([run], "mask.nii.gz", motion=24, censor_fd=0.5, tissue="csf", progress=False)
gf.fit_glm(run, conditions="face", modulators=["rt"], mesh="left.surf.gii", high_pass=None)
gf.fit_glm(run, conditions={"hit": "correct == 1"}, missing_values={"rt": 0}, smooth=6)
model = gf.Model(hrf="auto", mesh=[Path("left.surf.gii"), "right.surf.gii"], compcor=5)
patterns = gf.fit_trials(run, trials="face", denoise="none", motion=12)
gf.decode(patterns, classes=["face", "house"], train=[True, False], alpha="auto")
group = gf.fit_group([fit.contrast("face")], within={"load": ["low", "high"]}, cells="{load}")
gf.threshold(group.contrast("mean"), "bonferroni", sided="positive", connectivity=26)
gf.Regions(spheres={"ffa": [42, -54, -18, 8]}, only="Amygdala")
simulate_study(subjects=4, conditions=["a", "b"], interval=(2, 4))
gf.rsa(patterns, {"animacy": "animate"}, distance="correlation", searchlight=9)
gf.encode([run], ["features.tsv"], delays=[2, 4], motion=24)
gf.design_matrix("events.tsv", [0.0, 2.0], hrf="glover")

gf.fit_glmm(run)  # type: ignore[attr-defined]
gf.fit_glm(run, smoth=6)  # type: ignore[call-arg]
gf.fit_glm(run, censor_fd="half")  # type: ignore[arg-type]
gf.fit_glm(run, motion=7)  # type: ignore[arg-type]
gf.fit_trials(run, modulators="rt")  # type: ignore[call-arg]
gf.Model(high_pas=100)  # type: ignore[call-arg]
gf.decode(patterns, permutation=100)  # type: ignore[call-arg]
gf.threshold("z.nii.gz", side="positive")  # type: ignore[call-overload]
gf.rsa(patterns, distanse="correlation")  # type: ignore[call-arg]
gf.encode([run], delay=[2, 4])  # type: ignore[call-arg]
gf.design_matrix("events.tsv", [0.0], hfr="glover")  # type: ignore[call-arg]
simulate_study(subject=4)  # type: ignore[call-arg]
