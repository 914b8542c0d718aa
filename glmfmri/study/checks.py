"""Tell a slip in the model, which stops a study, from a gap in one subject's data."""

from collections.abc import Iterator
from itertools import chain, islice

from glmfmri.analyses.fit.contrasts import share_contrasts
from glmfmri.errors import ContrastError, GlmfmriError, InputError, listing
from glmfmri.io.bids.layout import Layout
from glmfmri.io.bids.runs import list_series
from glmfmri.io.bids.selection import Selection
from glmfmri.io.entities import has_entities, spell
from glmfmri.study.prepare import prepare
from glmfmri.study.results import merge_notices
from glmfmri.study.settings import Settings
from glmfmri.study.units import Unit, Work, find_work

_OTHERS_TO_ASK = 20
_MOST_LISTED = 10


def check_selection(layout: Layout, subjects: list[str], selection: Selection, work: Work) -> None:
    """There must be something to do, and an exclusion that names no run is a slip."""
    for name, entities in selection.exclusions.items():
        subject = layout.subject(entities["sub"]) if "sub" in entities else None
        files = _series(layout, [subject] if subject else [*subjects, *layout.subjects()])
        if not any(has_entities(each, entities) for each in files):
            raise InputError(f"exclude names {name!r}, but there is no such run. Check it.")
    if work.units:
        return
    reasons = merge_notices({spell(entities): [why] for entities, why in work.problems})
    reasons = reasons or merge_notices(work.notices)
    if layout.from_fmriprep and layout.images is layout.raw:
        reasons.append(
            "This is fMRIPrep's output. Give the raw dataset, and this as --derivatives."
        )
    for key in selection.filters:
        labels = sorted({each[key] for each in _series(layout, subjects) if key in each})
        reasons.append(f"The {key} labels are {listing(labels) or 'absent'}.")
    raise InputError("\n".join(["There is nothing to analyse.", *reasons[:_MOST_LISTED]]))


def _series(layout: Layout, subjects: list[str]) -> Iterator[dict[str, str]]:
    for subject in subjects:
        yield from (dict(file.entities) for file in chain(*list_series(layout, subject)))


def check_model(layout: Layout, units: list[Unit], settings: Settings) -> None:
    """Raise unless the model suits some subject, and each contrast can be read for some subject.

    Usually the first unit settles it. Subjects that were not asked for are looked at only if
    those that were leave a doubt, as when one process of an array job has an unusual subject.
    """
    if settings.graph:
        from glmfmri.study.stats_model.checks import check_graph

        every = chain(units, _other_units(layout, units, settings))
        check_graph(settings.graph, layout, every, settings)
    unread = dict.fromkeys(settings.contrasts, "")
    problems: dict[str, list[str]] = {}
    any_opened = False
    for unit in chain(units, _other_units(layout, units, settings)):
        if not unit.runs:
            continue
        try:
            plan = prepare(unit, settings).rehearse()
        except GlmfmriError as error:
            problems[unit.name] = str(error).splitlines()
            continue
        any_opened = True
        request = share_contrasts(settings.contrasts, plan.designs)
        unread = {
            n: why or request.unreadable[n][1]
            for n, why in unread.items()
            if n in request.unreadable
        }
        if not unread:
            return
    if any_opened:
        raise ContrastError("\n".join(f"No subject has {n!r}. {why}" for n, why in unread.items()))
    reasons = merge_notices(problems)
    more = ["--dry-run lists the rest."] if len(reasons) > _MOST_LISTED else []
    raise InputError("\n".join(["No subject can be analysed.", *reasons[:_MOST_LISTED], *more]))


def _other_units(layout: Layout, units: list[Unit], settings: Settings) -> Iterator[Unit]:
    asked = {unit.entities["sub"] for unit in units}
    others = (subject for subject in layout.subjects() if subject not in asked)
    for subject in islice(others, _OTHERS_TO_ASK):
        yield from find_work(layout, [subject], settings.input, named=False).units
