from functools import cached_property

import pytest

import glmfmri as gf
from glmfmri.datasets import simulate_study


class Made:
    """A tiny study and one result of each kind, each made when it is first needed."""

    def __init__(self, folder):
        self.folder = folder
        self.study = simulate_study(
            subjects=4, runs=3, volumes=60, voxel_size=12, design="event", artefacts=False
        )
        self.sphere = (0, -20, 10, 40)
        self.mask = self.study.anatomy.mask_image()

    @cached_property
    def runs(self):
        """As files, so that commands can be given them too."""
        runs = []
        for number in (1, 2, 3):
            run = self.study.run(1, number)
            bold, events = (self.folder / f"run{number}.{end}" for end in ("nii", "tsv"))
            run.image().to_filename(bold)
            run.events.to_csv(events, sep="\t", index=False)
            runs.append(gf.Run(bold, events))
        return runs

    @cached_property
    def fit(self):
        return gf.fit_glm(self.runs, noise="ols")

    @cached_property
    def contrast(self):
        return self.fit.contrast("face - house")

    @cached_property
    def patterns(self):
        return gf.fit_trials(self.runs, method="lsa")

    @cached_property
    def maps(self):
        """Some maps that can stand for subjects."""
        return [self.patterns.space.to_image(row) for row in self.patterns.data[:6]]

    @cached_property
    def group(self):
        return gf.fit_group(self.maps)

    @cached_property
    def decodings(self):
        settings = {"model": "ridge", "alpha": 100, "permutations": 19}
        return [gf.decode(self.patterns, seed=seed, **settings) for seed in (0, 1)]

    @cached_property
    def saved(self):
        return self.contrast.save(self.folder / "saved", report=False)


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    return Made(tmp_path_factory.mktemp("made"))
