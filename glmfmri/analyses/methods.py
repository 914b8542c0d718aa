"""Methods paragraphs. Every statement comes from a job's provenance or its saved files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from glmfmri.design.columns import READY_MADE
from glmfmri.report.words import count, joined, span

Record = Mapping[str, Any]

_RESPONSES = {
    "spm": "SPM's canonical double-gamma response",
    "glover": "Glover's double-gamma response",
    "fsl": "FSL's double-gamma response",
    "afni-gam": "AFNI's GAM response",
    "afni-block": "AFNI's BLOCK response",
}
_EXTRAS = {"derivative": "temporal derivative", "dispersion": "dispersion derivative"}
_NOISE = {
    "auto": "Each run was fitted by generalised least squares, with a smooth noise spectrum "
    "estimated for each series; the variances and degrees of freedom allow for the uncertainty of "
    "that spectrum.",
    "ar1": "Each run was fitted by generalised least squares, with a first-order autoregressive "
    "noise model for each series.",
    "ols": "Each run was fitted by ordinary least squares, with no model of serial correlation.",
}
_TRIALS = {
    "lsa": "ordinary least squares, with all of them in one model (LS-A)",
    "lss": "ordinary least squares, with each trial fitted against the sum of the others (LS-S)",
    "ridge": "ridge regression towards each run's common response, with each voxel's penalty "
    "chosen by marginal likelihood",
}
_GROUP = {
    "ols": "Subjects were a random effect, fitted by ordinary least squares.",
    "mixed": "Subjects were weighted by the inverse of their first-level variance plus a "
    "between-subject variance estimated by REML (mixed effects).",
}
_DECODERS = {
    "logistic": "L2-penalised logistic regression",
    "softmax": "L2-penalised softmax regression",
    "l1": "L1-penalised logistic or softmax regression",
    "ridge": "a ridge classifier",
    "regression": "ridge regression",
}


def _paragraph(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences))


def of_fit(provenance: Record, designs: Sequence[Record], columns: Sequence[Sequence[str]]) -> str:
    """`designs` are the runs' design.json, and `columns` the names in their design.tsv."""
    model, contrasts = provenance["model"], provenance["contrasts"].values()
    terms = dict.fromkeys(term for design in designs for term in design["Terms"])
    labels = dict.fromkeys(c["inference"]["label"] for c in contrasts if c.get("inference"))
    is_given = any(design.get("Response") == READY_MADE.name for design in designs)
    regressors = ["They came from a ready-made design matrix."] if is_given else _events(model)
    if is_stats_model := bool(provenance.get("study", {}).get("settings", {}).get("graph")):
        regressors = ["They were built as a BIDS Stats Model specified."]
        if model["hrf"].casefold().partition("+")[0].strip() in _RESPONSES:
            regressors.append(f"Convolution was with {_response(model['hrf'])}.")
    return _paragraph(
        [
            *_data(provenance),
            f"The general linear model had task regressors for {joined(terms, 20)}.",
            *regressors,
            _confounds(designs),
            _drift(None if is_given and not is_stats_model else model, designs, columns),
            *_volumes_left_out(designs, provenance),
            _NOISE[model["noise"]],
            _ridge(model["ridge"]),
            "Runs were combined as fixed effects, weighted by their precision."
            * any(len(contrast["runs"]) > 1 for contrast in contrasts),
            f"Effects are in {provenance['unit']}.",
            thresholds(labels),
        ]
    )


def _data(provenance: Record) -> list[str]:
    runs, smooth = provenance["runs"], provenance["model"]["smooth"]
    starts = [run["start_time"] for run in runs]
    return [
        f"The data ({count(len(runs), 'run')} of {span(run['volumes'] for run in runs)} volumes, "
        f"TR {span(run['tr'] for run in runs)} s) were analysed with glmfmri "
        f"{provenance['version']}.",
        f"The model was sampled {span(starts)} s after the start of each volume." * any(starts),
        f"Images were smoothed with a Gaussian kernel of {smooth:g} mm FWHM."
        if smooth
        else "No smoothing was applied at this stage.",
    ]


def _response(hrf: str) -> str:
    base, *extras = (part.strip() for part in hrf.casefold().split("+"))
    response = _RESPONSES.get(base, f"the response model {base}")
    return response + f" and its {joined(_EXTRAS.get(e, e) for e in extras)}" * bool(extras)


def _events(model: Record) -> list[str]:
    shift, duration, modulators = model["onset_shift"], model["duration"], model.get("modulators")
    return [
        f"Events were modelled with {_response(model['hrf'])}.",
        f"Onsets were moved {abs(shift):g} s {'later' if shift > 0 else 'earlier'}." * bool(shift),
        "" if duration is None else f"Every event was given a duration of {duration:g} s.",
        f"Durations were those of the column {name}." if (name := model["duration_column"]) else "",
        f"Events were scaled by {name}." if (name := model.get("amplitude_column")) else "",
        f"Parametric modulators ({joined(modulators)}) were "
        f"{'' if model['orthogonalize'] else 'not '}orthogonalised."
        if modulators
        else "",
        "Events of other conditions were left in the baseline." * bool(model["conditions"]),
    ]


def _confounds(designs: Sequence[Record]) -> str:
    names = dict.fromkeys(name for design in designs for name in design["Confounds"])
    if not names:
        return "No confound regressors were included."
    sizes = span(len(design["Confounds"]) for design in designs)
    return f"Confound regressors, {sizes} per run, were {joined(names, 40)}."


def _drift(
    model: Record | None, designs: Sequence[Record], columns: Sequence[Sequence[str]]
) -> str:
    """Counted in the designs, since the confounds' cosines may have replaced those asked for.

    There is no `model` where a ready-made design may have brought its own.
    """
    terms = [
        len(names) - 1 - len(design["Confounds"]) - sum(map(len, design["Terms"].values()))
        for design, names in zip(designs, columns, strict=True)
    ]
    if not any(terms):
        names = (name for design in designs for name in design["Confounds"])
        has_cosines = any(re.match("cosine", name, re.IGNORECASE) for name in names)
        return "Those cosines modelled drift." if has_cosines else "No drift terms were added."
    if model is None or not (model["drift"] == "polynomial" or model["high_pass"]):
        return f"Drift terms, {span(terms)} per run, were included."
    if model["drift"] == "polynomial":
        return f"Drift was modelled by polynomials of degree {span(terms)}."
    return (
        f"Drift was modelled by a discrete cosine basis ({span(terms)} per run; high-pass cutoff "
        f"{model['high_pass']:g} s)."
    )


def _volumes_left_out(designs: Sequence[Record], provenance: Record) -> list[str]:
    total = sum(len(design["FrameTimes"]) for design in designs)
    censored, outlying = (
        sum(len(design[key]) for design in designs)
        for key in ("CensoredVolumes", "OutlyingVolumes")
    )
    rules = provenance.get("study", {}).get("settings", {}).get("confounds", {})
    reasons = ["non-steady state"] * bool(rules.get("censor_non_steady"))
    reasons += [f"framewise displacement over {mm:g} mm"] if (mm := rules.get("censor_fd")) else []
    reasons += [f"standardised DVARS over {k:g}"] if (k := rules.get("censor_dvars")) else []
    why = f" (criteria: {'; '.join(reasons)})" * bool(reasons)
    return [
        f"Censoring{why} removed {censored:,} of {total:,} volumes." * bool(censored),
        f"The noise model left out {count(outlying, 'outlying volume')}." * bool(outlying),
    ]


def _ridge(alpha: Any) -> str:
    if not alpha:
        return ""
    penalty = "learnt by marginal likelihood" if alpha == "auto" else f"{alpha:g}"
    return f"Ridge estimates (penalty {penalty}) were also computed; tests were not penalised."


def thresholds(labels: Iterable[str]) -> str:
    """`labels` are as the thresholding worded them."""
    found = [
        re.sub(r"^(Family|Uncorrected)", lambda word: word[0].lower(), label)
        .replace("FDR q", "a false discovery rate (Benjamini–Hochberg) of q")
        .replace(", F test", " for F tests")
        for label in labels
    ]
    return f"Maps were thresholded at {', and at '.join(found)}." if found else ""


def of_trials(provenance: Record, total: int, usable: int) -> str:
    model, trials = provenance["model"], provenance["trials"]
    what = "trial" if trials["per"] == "trial" else "condition in each run"
    averages = trials["per"] == "run" and trials["method"] != "lsa"
    return _paragraph(
        [
            *_data(provenance),
            *_events(model),
            f"A response was estimated for each {'trial' if averages else what} by "
            f"{_TRIALS[trials['method']]}.",
            "Each condition's usable trials were averaged within each run." * averages,
            f"Of {total:,} estimates, in {provenance['unit']}, {usable:,} were usable.",
        ]
    )


def of_group(provenance: Record, tests: Sequence[Record]) -> str:
    """`tests` are the contrasts' sidecars."""
    options, models = provenance["options"], provenance["models"]
    results = [result for model in models for result in model["contrasts"].values()]
    formula, chance = options["formula"].strip(), options["chance"]
    design = "a one-sample model" if formula == "1" else f"the linear model “{formula}”"
    repeated = any(model["maps"] > len(model["subjects"]) for model in models)
    kinds = list(dict.fromkeys(test["Method"] for test in tests))

    def by_kind(kind: str) -> str:
        names = dict.fromkeys(test["Contrast"] for test in tests if test["Method"] == kind)
        return f"For {joined(names)}, s{_GROUP[kind][1:]}"

    grouped = dict.fromkeys(name for test in tests for name in test["VariancesBy"] or ())
    return _paragraph(
        [
            f"The maps of {span(len(model['subjects']) for model in models)} subjects were "
            f"analysed with glmfmri {provenance['version']}, in {design}.",
            "" if chance is None else f"Chance ({chance:g}) was subtracted from every map.",
            "Subjects had several maps, so each contrast was first estimated within subjects."
            * repeated,
            *([_GROUP[kinds[0]]] if len(kinds) == 1 else map(by_kind, kinds)),
            f"Variances were allowed to differ by {joined(grouped)}." * bool(grouped),
            f"Each location was tested on the subjects with data there, if they were at least "
            f"{options['min_coverage']:.0%} of each group compared.",
            "Permutation tests used the unweighted least-squares statistic."
            * bool(options["permutations"] and "mixed" in kinds),
            f"Subjects were permuted only within levels of {options['blocks']}."
            * bool(options["blocks"] and options["permutations"]),
            thresholds(dict.fromkeys(result["inference"]["label"] for result in results)),
        ]
    )


def of_decoding(provenance: Record, record: Record) -> str:
    options, classes = provenance["options"], record["classes"]
    target = record["target"] + f" ({joined(classes, 20)})" * bool(classes)
    is_by_run = all(fold["fold"].startswith("run ") for fold in record["folds"])
    scheme = f"leave-one-{options['groups']}-out " * is_by_run
    # With too few runs to tune it the penalty is a default, and a notice says so.
    is_tuned = not any("too few to choose the penalty" in text for text in record["notices"])
    sentences = [
        f"With glmfmri {provenance['version']}, {target} was predicted from {record['patterns']:,} "
        f"patterns of {record['voxels']:,} features by {_DECODERS[record['model']]}, in "
        f"{scheme}cross-validation ({count(len(record['folds']), 'fold')}).",
        f"Training used only patterns with {options['train']}." * bool(options["train"]),
        f"Testing used only patterns with {options['test']}." * bool(options["test"]),
        "Patterns were centred within runs." * record["centred"],
        "Features were standardised on each training fold.",
        f"The best {options['select']} were selected by their F statistic in each training fold."
        * bool(options["select"]),
        f"The penalty was fixed at {options['alpha']:g}."
        if options["alpha"]
        else "The penalty was chosen by nested cross-validation."
        if is_tuned
        else "In folds with too few runs for nested cross-validation, a default penalty was used.",
    ]
    if "p" in record:
        sentences.append(
            f"The p-value is from {record['permutations']:,} permutations of the labels within "
            "runs, each repeating the whole validation."
        )
    if spheres := record.get("searchlight"):
        sentences.append(
            f"A searchlight used {_DECODERS[spheres['model']]} in spheres of radius "
            f"{spheres['radius_mm']:g} mm."
        )
        corrected = "Its p-values were corrected by the maximum over spheres in each permutation."
        sentences.append(corrected * ("peak_p" in spheres))
    return _paragraph(sentences)
