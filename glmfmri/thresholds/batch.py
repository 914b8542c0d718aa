"""Threshold and write a job's contrasts, in the families and conjunctions that are asked for."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from glmfmri.errors import OptionError, suggestion
from glmfmri.glm import Contrast
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.inference.permutation import AnyPermutable
from glmfmri.io.regions import Regions
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import write_outputs
from glmfmri.thresholds.anatomy import PlacedAtlas
from glmfmri.thresholds.conjunction import weakest_of
from glmfmri.thresholds.family import decide
from glmfmri.thresholds.inputs import StatMap
from glmfmri.thresholds.member import Member, examine, examine_conjunction
from glmfmri.thresholds.result import Thresholded, joint_tables
from glmfmri.thresholds.write import write_thresholded

_HEMISPHERE = re.compile(r"(?<![^_/])hemi-[LR]_")


def check_conjunctions(options: ThresholdOptions, names: Collection[str]) -> None:
    """Raise unless the conjunctions join contrasts with these names, and have other names."""
    for name, parts in options.conjunction_parts.items():
        if name in names:
            raise OptionError(f"A contrast is called {name!r}. Give the conjunction another name.")
        for part in parts:
            if part not in names:
                raise OptionError(
                    f"The conjunction {name!r} needs {part!r}, and no contrast has that name. "
                    f"{suggestion(part, names)}"
                )


class Key(NamedTuple):
    """A contrast's files start with `prefix`: folders and entities, ending in `_`."""

    prefix: str
    name: str

    @property
    def of_both(self) -> "Key":
        """The key without its hemisphere, which the maps of both sides share."""
        return Key(_HEMISPHERE.sub("", self.prefix), self.name)


@dataclass
class Batch:
    """`add` every contrast, then `finish`, and then read `records`.

    Maps whose prefixes differ only in their hemisphere are one family, and with `across_contrasts`
    all are. A contrast is held in memory only if another can affect it.
    """

    out: Transaction
    options: InferenceOptions
    mask: Any = None
    progress: Progress = no_progress
    has_both_hemispheres: bool = True
    """False where the other hemisphere is another job's. Each then gets half of the error rate."""
    atlas: Regions | None = None
    records: dict[Key, dict[str, Any]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    _held: dict[Key, Member] = field(default_factory=dict)
    _labels: dict[Key, str] = field(default_factory=dict)
    _placed: tuple[Space, PlacedAtlas | None] | None = None

    def add(
        self,
        key: Key,
        label: str,
        contrast: Contrast,
        permutable: AnyPermutable | None = None,
        is_one_sided: bool = False,
    ) -> None:
        """`label` stands for the contrast's name in file names.

        A contrast that `is_one_sided` is tested for positive effects, whatever the others are.
        """
        options, self._labels[key] = self.options, label
        if is_one_sided:
            options = options.model_copy(update={"sided": "positive"})
        atlas = self._anatomy(cast(Space, contrast.space))  # a wrong one shows before permuting
        member = examine(contrast, options, permutable, self.mask, self.progress)
        member = replace(member, atlas=atlas)
        is_joined = any(key.name in parts for parts in options.conjunction_parts.values())
        is_paired = self.has_both_hemispheres and _HEMISPHERE.search(key.prefix)
        if options.across_contrasts or is_joined or is_paired:
            self._held[key] = member
        else:
            self._write({key: member})

    def finish(self) -> dict[str, dict[str, Any]]:
        """Write what was held. Returns the conjunctions' records, by names that tell them apart."""
        prefixes = dict.fromkeys(key.prefix for key in self._held)
        conjunctions = [key for prefix in prefixes for key in self._add_conjunctions(prefix)]
        families: dict[Key | None, dict[Key, Member]] = defaultdict(dict)
        for key, member in self._held.items():
            families[None if self.options.across_contrasts else key.of_both][key] = member
        for family in families.values():
            self._write(family)
        self._held.clear()
        for key in conjunctions:
            self.records[key]["conjunction_of"] = self.options.conjunction_parts[key.name]
        is_alone = len({key.prefix for key in self._labels}) == 1
        return {
            key.name if is_alone else f"{key.prefix[:-1]}: {key.name}": self.records[key]
            for key in conjunctions
        }

    def _anatomy(self, space: Space) -> PlacedAtlas | None:
        """The atlas placed on `space`. It is cached, as a model's contrasts share a space."""
        if self._placed is None or self._placed[0] is not space:
            self._placed = space, PlacedAtlas.of(self.atlas, space)
        return self._placed[1]

    def _add_conjunctions(self, prefix: str) -> list[Key]:
        """Test each conjunction whose parts are all held under `prefix`, and return the keys."""
        added, named = [], self.options.conjunction_parts
        labels = file_labels(named)
        taken = {label.lower() for key, label in self._labels.items() if key.prefix == prefix}
        for name, parts in named.items():
            if lacking := [part for part in parts if Key(prefix, part) not in self._held]:
                text = f"The conjunction {name!r} is left out where {lacking[0]!r} has no map."
                self.notices.append(Notice("missing_conjunction", text))
                continue
            members = [self._held[Key(prefix, part)] for part in parts]
            contrast = weakest_of(tuple(member.contrast for member in members))
            key, label = Key(prefix, name), labels[name]
            while label.lower() in taken:
                label += "Conjunction"
            member = examine_conjunction(contrast, members, self.options, self.mask)
            self._held[key] = replace(member, atlas=self._anatomy(member.space))
            self._labels[key] = label
            if not isinstance(contrast, StatMap):
                maps = contrast_maps(contrast, name, label, prefix, ConjunctionOf=parts)
                write_outputs(self.out, member.space, maps)
            self.notices += contrast.notices
            added.append(key)
        return added

    def _write(self, family: dict[Key, Member]) -> None:
        """Threshold the maps of one family together, and write each one's maps and tables."""
        is_half = not self.has_both_hemispheres and _HEMISPHERE.search(next(iter(family)).prefix)
        results = decide(list(family.values()), self.options, 2 if is_half else 1)
        sides: dict[Key, dict[Key, Thresholded]] = defaultdict(dict)
        for key, result in zip(family, results, strict=True):
            stem = f"{key.prefix}contrast-{self._labels[key]}"
            self.records[key] = write_thresholded(self.out, result, key.name, stem)
            self.notices += result.notices
            if result.peaks is not None:
                sides[key.of_both][key] = result
        for pair in sides.values():
            if len(pair) == 2:
                self._write_joint_tables(pair)

    def _write_joint_tables(self, pair: dict[Key, Thresholded]) -> None:
        """Both hemispheres' clusters in one table and their peaks in another."""
        key, result = next(iter(pair.items()))
        start = f"{key.of_both.prefix}contrast-{self._labels[key]}_desc-{result.method}"
        start += self.options.size_test.title()
        for kind, table in joint_tables(list(pair.values())).items():
            self.out.write_table(f"{start}_{kind}.tsv", table)
            for side in pair:
                self.records[side]["files"][f"joint_{kind}"] = f"{start}_{kind}.tsv"
