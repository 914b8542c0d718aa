"""A saved result that has contrasts: a fit's, a group's or those of connectivity."""

from functools import cached_property

from glmfmri.engine.loading import SavedResult
from glmfmri.glm import Contrast
from glmfmri.public.arguments import checked
from glmfmri.results.contrasts import ContrastFiles, choose_contrast, read_contrast_maps


class SavedContrasts(SavedResult):
    """The contrasts that a job saved, and its other files, as `glmfmri.load` gives them."""

    @property
    def contrasts(self) -> list[str]:
        """The names that `contrast` takes."""
        return list(dict.fromkeys(files.name for files in self._contrast_files))

    @checked
    def contrast(self, name: str | None = None, **entities: str | int | None) -> Contrast:
        """The saved contrast that has this `name`, or else this expression.

        The name may be left out if there is only one. Where a job has it twice, as a group of both
        hemispheres does, choose by `entities`, as in `contrast("mean", hemi="L")`.
        """
        files = choose_contrast(self._contrast_files, name, entities, self.saved.folder)
        has_one_mask = sum(role.kind == "mask" for role in self.saved.roles.values()) == 1
        return read_contrast_maps(self.saved, files, self.space if has_one_mask else None)

    @cached_property
    def _contrast_files(self) -> list[ContrastFiles]:
        effects = (self.saved.folder / file for file in self.saved.files if "_stat-effect_" in file)
        return list(dict.fromkeys(filter(None, map(ContrastFiles.of, effects))))
