"""Estimate a plan's patterns and write them into one folder."""

from functools import partial

from glmfmri.analyses.trials.fit import Patterns, TrialOptions, fit_patterns
from glmfmri.analyses.trials.options import NOT_FOR_TRIALS
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import OutputFolder
from glmfmri.results.maps import Map, write_maps
from glmfmri.runs.plan import Plan, describe_plan


def betas_to_folder(
    plan: Plan,
    options: TrialOptions,
    folder: OutputFolder,
    *,
    prefix: str = "",
    progress: Progress = no_progress,
) -> Patterns:
    """`prefix` starts every file name: folders and entities, ending in `_`."""
    space, method = plan.space, options.chosen_method
    table, mask = f"{prefix}trials.tsv", f"{prefix}mask{space.extension}"
    stems = [f"{prefix}betas", *[f"{prefix}stat-penalty_statmap"] * (method == "ridge")]
    folder.check([table, mask, *(s + end for s in stems for end in (space.extension, ".json"))])

    patterns = fit_patterns(plan, options, progress, for_image=True)
    sidecar = {
        "Description": "Response estimates, one for each row of the table",
        "Units": patterns.unit,
        "Table": table.rpartition("/")[2],
        "Method": method,
        "Per": options.per,
        "Notices": list(patterns.notices),
    }
    maps = [Map(stems[0], patterns.image, sidecar)]
    if patterns.penalty is not None:
        meaning = {"Description": "Ridge penalty: noise variance over the variance between trials"}
        maps.append(Map(stems[1], partial(space.to_image, patterns.penalty), meaning))
    progress("Writing patterns", 0, 1)
    with folder.transaction() as out:
        write_maps(out, space, maps)
        out.write_table(table, patterns.table)
        out.write_bytes(mask, space.encode(space.mask_image()))
        out.provenance = describe_plan(plan) | {
            "model": plan.model.model_dump(mode="json", exclude=set(NOT_FOR_TRIALS)),
            "trials": options.model_dump(mode="json") | {"method": method},
            "unit": patterns.unit,
            "notices": patterns.notices,
        }
    return patterns
