"""What a finished subject would lose if it were analysed again, which needs the user's word."""

from collections.abc import Iterator
from typing import Any

from glmfmri.analyses import get_step
from glmfmri.errors import listing
from glmfmri.io.bids.selection import ENTITY_NAMES
from glmfmri.io.entities import has_entities, spell
from glmfmri.results.saved import Saved
from glmfmri.study.ledger import Ledger
from glmfmri.study.stamps import files_by_role


def dropped(ledger: Ledger, earlier: list[Saved]) -> Iterator[str]:
    """What the `earlier` jobs of a unit have, and the model or the flags now leave out."""
    model = ledger.model
    for saved in earlier:
        if saved.step not in model.steps:
            yield f"the {get_step(saved.step).title.lower()}"
        if saved.study.stated and not model.stated and not model.contrasts:
            yield from (f"the contrast {name!r}" for name in saved.study.settings["contrasts"])
        for run in saved.study.inputs:
            if not model.input.includes(run["entities"]):
                of_run = {k: v for k, v in run["entities"].items() if k not in saved.entities}
                yield f"the run {spell(of_run)}"


def lost_inputs(ledger: Ledger, earlier: list[Saved]) -> Iterator[str]:
    """The files that the `earlier` jobs read, and that would now be done without."""
    selection = ledger.model.input
    for saved in earlier:
        for index, run in enumerate(saved.study.inputs):
            breaks_rule = any(each.entities == run["entities"] for each in ledger.unit.left_out)
            is_named = selection.excludes(run["entities"])
            if breaks_rule or is_named or not selection.includes(run["entities"]):
                continue
            stamps = saved.study.stamps[index] if saved.study.stamps else {}
            if gone := _gone(ledger, run, stamps):
                named = {k: v for k, v in run["entities"].items() if k in ENTITY_NAMES}
                yield (
                    f"The results were made with {listing(gone)}, which cannot be found now. They "
                    f"stay as they are. Put that back, or give --exclude {spell(named)} to leave "
                    "the run out, or give --allow-drop to go on with what is there."
                )


def _gone(ledger: Ledger, run: dict[str, Any], stamps: dict[str, list[str | None]]) -> list[str]:
    """A file that has moved, or that another has deliberately replaced, is not gone."""
    same = [
        k for k, now in enumerate(ledger.unit.runs) if has_entities(now.entities, run["entities"])
    ]
    then = files_by_role(run)
    if not same:
        return [then["bold"][0].name]
    now, stamps_now = files_by_role(ledger.inputs[same[0]]), ledger.stamps[same[0]]
    gone = []
    for role, paths in then.items():
        names = [path.name for path in now.get(role, ())]
        for index, path in enumerate(paths):
            has_moved = role in stamps and stamps[role][index] in stamps_now.get(role, ())
            is_replaced = len(names) >= len(paths) and role != "events"
            is_beside_series = path.parent == then["bold"][0].parent
            is_there = (now["bold"][0].with_name(path.name) if is_beside_series else path).exists()
            if not (path.name in names or has_moved or is_replaced or is_there):
                gone.append(path.name)
    return gone
