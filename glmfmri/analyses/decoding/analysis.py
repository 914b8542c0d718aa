"""Decoding as an analysis: its inputs, its plan, its summary and its Python functions."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from glmfmri.analyses.decoding.compute import (
    DecodingPlan,
    DecodingResult,
    Scores,
    SearchlightResult,
    decoder_outputs,
    load_result,
    measure_of,
    read_decoder,
    run_plan,
)
from glmfmri.analyses.decoding.options import DecodingTable
from glmfmri.decoding.decoder import Decoder, covariate_table
from glmfmri.decoding.estimator import model_like
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.searchlight import KEPT_PERMUTATIONS
from glmfmri.decoding.task import make_task
from glmfmri.decoding.trial_lags import Lags
from glmfmri.engine.loading import SavedResult, as_result, find_job
from glmfmri.engine.offers import Offer
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Step, Subject, SubjectStep, Tables
from glmfmri.errors import InputError, OptionError, counted, listing
from glmfmri.io.memory import NUMBA_BYTES
from glmfmri.io.regions import Regions
from glmfmri.notices import as_notice
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress, thread_count
from glmfmri.paths import user_path
from glmfmri.patterns.patterns import SPREAD, Patterns, patterns_of, source_of
from glmfmri.patterns.places import MASK_FLAG, Places, mask_in_atlas, named_places
from glmfmri.patterns.tables import (
    SUBJECT_COLUMN,
    in_table_order,
    is_a_set,
    join_subjects,
    open_described,
)
from glmfmri.report.finding import Finding
from glmfmri.report.words import file_name, plain_name
from glmfmri.results.aside import ResultFolder
from glmfmri.results.outputs import write_outputs
from glmfmri.results.provenance import (
    AS_SAVED,
    Input,
    Provenance,
    describe_input,
    describe_software,
)
from glmfmri.results.saved import Saved, find_manifest
from glmfmri.table import Column, Table, number

if TYPE_CHECKING:
    from glmfmri.report.page import Section

ACCURACY = "accuracy"
"""The name under which the group level knows the scores in regions."""
OVER_LAGS = {"by_lag": "accuracy by lag", "lag_pairs": "accuracy across lags"}
"""Likewise for these outputs of patterns that have lags."""


@dataclass(frozen=True)
class DecodeInputs:
    """What a decoding works on. `decode` describes the fields."""

    data: Any
    table: Any = None
    mask: Any = None
    regions: Any = None
    atlas: Any = None
    cv: Any = None
    estimator: Any = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    """By name, further columns of the table, which Python gave with a value for each pattern."""
    sides: Mapping[str, Any] = field(default_factory=dict)
    """The boolean arrays that Python gave for the options `train` and `test`."""
    is_searchlight: bool = False
    """Whether the result is the searchlight alone."""

    def __post_init__(self) -> None:
        """Note the files of a folder of patterns, so that the result goes out of date with them."""
        given = self.data[0] if isinstance(self.data, tuple) and self.data else self.data
        if is_a_set(given) and not isinstance(given, Patterns):
            files = SavedResult(job := find_job(given, "betas")).files
            vars(self)["patterns"] = [job.folder / files[name] for name in ("betas", "trials")]


class DecodeKeywords(NamedTuple):
    decoding: DecodingOptions


class DecodingRecord(Provenance):
    """What is saved of a decoding, beside its outputs."""

    options: Annotated[DecodingOptions, AS_SAVED]
    betas: list[Input] | Input = None
    table: Input = None
    mask: Input = None
    atlas: Input = None
    default_penalty: bool | None = None
    """Whether some fold had too few runs to tune the penalty. Early folders do not say."""
    estimator: str | None = None
    splitter: str | None = None
    """Those from scikit-learn that Python gave, if any."""
    has_own_sides: bool = False
    """Whether Python gave the training or the test patterns as an array."""
    is_searchlight: bool = False
    """Whether `searchlight` made it."""

    @property
    def within(self) -> str:
        """Words that name the mask, to follow a noun, or nothing if no mask has a name."""
        is_named = self.mask is not None and " of shape " not in file_name(self.mask)
        return f" in {plain_name(file_name(self.mask))}" if is_named else ""


class DecodingSteps(Step[DecodingPlan, Any, DecodingRecord]):
    """What decoding within a subject and between a study's subjects have in common."""

    result, record = DecodingResult, DecodingRecord

    def plan(self, inputs: DecodeInputs, keywords: DecodeKeywords) -> DecodingPlan:
        options, data, estimator = keywords.decoding, inputs.data, inputs.estimator
        if isinstance(data, tuple) and not data:
            raise OptionError("Give the patterns' folder or image, before the options.")
        if options.mesh and not options.searchlight:
            raise OptionError("Here only a searchlight uses the mesh. Ask for one, or omit it.")
        regions, mask = named_places(inputs.regions, inputs.atlas, inputs.mask)
        # Images are read within the mask. A study's maps keep each subject's whole space.
        is_whole = isinstance(data, Patterns | Saved) or isinstance(mask, Regions)
        to_read, to_place = (None, mask) if is_whole else (mask, None)
        patterns, table = open_described(data, inputs.table, inputs.columns, options, to_read)
        sides = {k: in_table_order(v, k, table, options.subjects) for k, v in inputs.sides.items()}
        if lags := Lags.of(table):
            chosen = {"train": options.train, "test": options.test} | sides
            sides = {k: lags.chosen_trials(v, k) for k, v in chosen.items() if v is not None}
        task = make_task(lags.trial_table(), options, inputs.cv, estimator=estimator, **sides)
        space = patterns.space.with_meshes(options.mesh)
        places = Places.of(space, regions, to_place, options.searchlight)
        source, outdated = source_of(data)
        notices = (*outdated, *task.notices, *lags.notices, *places.notices)
        if patterns.denoised and (options.searchlight or mask is not None or regions):
            notices += (SPREAD,)
        recorded = {
            "betas": [*map(describe_input, source if isinstance(source, tuple) else [source])],
            "table": describe_input(inputs.table),
            "mask": describe_input(mask),
            "atlas": describe_input(next(iter(regions.files), regions or None)),
            "estimator": None if estimator is None else " ".join(repr(estimator).split()),
            "splitter": None if inputs.cv is None else type(inputs.cv).__name__,
            "has_own_sides": bool(inputs.sides),
        }
        how = not isinstance(data, Patterns), inputs.is_searchlight
        return DecodingPlan(task, patterns, places, notices, recorded, lags, *how)

    def memory(self, plan: DecodingPlan) -> float:
        """The patterns and their copies, each thread's Gram matrices, and a searchlight's maps."""
        task, columns = plan.task, plan.places.space.n_columns
        grams = 24 * len(task.rows) ** 2 * min(thread_count(), len(task.folds))
        spheres = NUMBA_BYTES + columns * (8 * len(task.folds) + 4 * KEPT_PERMUTATIONS)
        patterns = 12 * len(plan.patterns) * columns
        return patterns + grams + (spheres if task.options.searchlight else 0)

    def main_files(self, plan: DecodingPlan) -> Iterable[str]:
        return ["decoding.json", "predictions.tsv", "folds.tsv"]

    def compute(self, plan: DecodingPlan, progress: Progress = no_progress) -> Result:
        return run_plan(plan, progress)

    def recorded(self, plan: DecodingPlan, result: Any) -> Mapping[str, Any]:
        untuned = any(as_notice(notice).code == "default_penalty" for notice in result.notices)
        fields = {"options": plan.task.options, **plan.recorded}
        return fields | {"default_penalty": untuned, "is_searchlight": plan.is_searchlight}

    def load(self, saved: SavedResult) -> Result:
        result = load_result(saved)
        return result.searchlight if result.searchlight and saved.record.is_searchlight else result

    def summary(self, result: Result) -> Iterator[str | Table]:
        scores = result.output("scores")
        if not isinstance(result, SearchlightResult):
            sample = counted(scores["runs"], "run")
            if scores.get("subjects"):
                sample = counted(scores["subjects"], "subject")
            yield (
                f"Predicting {scores['target']} from {scores['patterns']:,} patterns of "
                f"{scores['voxels']:,} features{result.record.within}, in {sample}. "
                f"Model: {scores['model']}."
            )
            yield headline(scores)
            if scores["classes"]:
                counts = np.array(scores["confusion"])
                table, sizes = pd.DataFrame({"class": scores["classes"]}), counts.sum(axis=1)
                yield Table(table.assign(patterns=sizes, accuracy=counts.diagonal() / sizes))
            if result.record.atlas is not None:
                yield regions_table(result, scores, most=10)
            if "lags" in scores:
                yield lags_table(result, scores)
        if "searchlight" in scores:
            yield spheres_headline(scores["searchlight"])

    def sections(self, result: SavedResult, place: OnPage) -> Iterable["Section"]:
        from glmfmri.analyses.decoding.report import decoding_sections

        return decoding_sections(result, place)

    def methods(self, jobs: Sequence[Saved]) -> str:
        """The methods text needs the sizes among the scores, beside the record."""
        from glmfmri.analyses.decoding.report import decoding_methods

        return decoding_methods([*map(SavedResult, jobs)])

    def hypotheses(self, saved: Saved) -> Iterator[Finding]:
        result = SavedResult(saved)
        scores, record = result.output("scores"), result.record
        tested = f"{scores['target']} decoded{record.within}"
        how = f"{scores['permutations']:,} permutations" if "p" in scores else ""
        passes = int(scores["p"] <= 0.05) if how else None
        row = Finding("", tested, headline(scores), passes, scores.get("subjects"), how)
        yield row._replace(search_volume=f"one test of {scores['voxels']:,} features")
        row = row._replace(correction=how and f"Family-wise p ≤ 0.05 by the maximum of {how}")
        for section, name, noun in (("Regions", "regions", "region"), ("Lags", "by_lag", "lag")):
            if how and name in result.files:
                yield row.at_places(section, result.output(name)["p_fwe"] <= 0.05, noun)
        if about := scores.get("searchlight"):
            row = row._replace(section="Searchlight", search_volume=f"{about['spheres']:,} spheres")
            yield row._replace(outcome=spheres_headline(about), surviving=about.get("significant"))


class Decoding(DecodingSteps, SubjectStep[DecodingPlan, Any, DecodingRecord]):
    """Decoding as a function, a command and a step of each subject in a study."""

    title = "Decoding"
    inputs, keywords, options = DecodeInputs, DecodeKeywords, DecodingTable
    flags = {
        "data": Flag(
            list[Path],
            "The folder of glmfmri betas, an image with a volume for each pattern, or several.",
            is_positional=True,
        ),
        "table": Flag(
            Path,
            "A row for each pattern, in order, with the columns trial_type and run, or those that "
            "--target and --subjects name. The results of glmfmri betas have their own.",
        ),
        "mask": MASK_FLAG,
    }
    needs = ("betas",)
    tables = ("decoding",)
    memory_remedy = "Give a smaller mask, or estimate one pattern for each condition in each run."

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        used = ["regions"] if tables.options("decoding").needs_regions() else []
        return {name: tables.options(name) for name in ("decoding", *used)}

    def given_by(self, subject: Subject) -> tuple[DecodeInputs, DecodeKeywords]:
        """The work uses the saved patterns, so it is the same however long ago they were made."""
        options, data = subject.tables.options("decoding"), patterns_of(subject)
        subject.check_sides(options.train, options.test)
        mask, regions = (
            subject.resolve_regions(place) if isinstance(place, Regions) else place
            for place in options.resolved(subject.tables.options("regions"))
        )
        return DecodeInputs(data, None, mask, regions), DecodeKeywords(options)

    def offers(self, saved: Saved) -> Iterator[Offer]:
        for file, role in saved.roles.items():
            if role.name == "labellings":  # the first release did not save them
                yield Offer(ACCURACY, file, sided="positive", is_map=False)
            elif role.name in OVER_LAGS:
                yield Offer(OVER_LAGS[role.name], file, sided="positive", is_map=False)
        yield from super().offers(saved)


def headline(scores: Scores) -> str:
    """The score of the whole mask and its test, in words."""
    if scores["classes"]:
        balanced, plain = (
            f"{scores[f'{kind}accuracy']:.3f}, where chance is {scores[f'{kind}chance']:.3f}"
            for kind in ("balanced_", "")
        )
        text = f"Balanced accuracy {balanced}."
        if plain != balanced:
            text += f" Plain accuracy {plain}."
        if measure_of(scores) == "auc":
            text += f" The AUC, which is tested, is {scores['auc']:.3f}, where chance is 0.5."
        elif "auc" in scores:
            text = f"AUC {scores['auc']:.3f}. {text}"
    else:
        correlation, r2 = number(scores["correlation"], 3), number(scores["r2"], 3)
        within = "folds" if scores.get("one_label_each") else "runs"
        text = f"Correlation within {within} {correlation}, where chance is 0. R² {r2}."
    if "p" not in scores:
        return f"{text} There is no p-value, as no permutations were asked for."
    least = ", the smallest that they can give" if scores["p"] <= scores["smallest_p"] else ""
    return f"{text} p = {scores['p']:.3g} from {scores['permutations']:,} permutations{least}."


def regions_table(result: Result, scores: Scores, most: int) -> Table:
    """The `most` regions that decode best."""
    shown = result.output("regions").filter(["region", "voxels", measure_of(scores), "p", "p_fwe"])
    best = shown.astype({"region": str}).sort_values(measure_of(scores), ascending=False)
    return Table(best, "The regions, with the best first.", most=most)


def lags_table(result: Result, scores: Scores, most: int = 30) -> Table:
    """The score at each lag, for the whole mask and then for the regions."""
    shown = result.output("by_lag").filter(["region", "lag", measure_of(scores), "p", "p_fwe"])
    caption = "Family-wise p is over the whole mask's lags, or over those of all regions."
    return Table(shown, caption * ("p" in scores), {"lag": Column("Lag (s)", "{:g}".format)}, most)


def spheres_headline(about: Scores) -> str:
    """A searchlight's peak and its test, in words. The first release saved only coordinates."""
    place = about.get("peak_place") or ", ".join(f"{mm:.0f}" for mm in about["peak_mm"]) + " mm"
    text = (
        f"The best {about['measure']} of {about['spheres']:,} spheres is {about['peak']:.3f}, at "
        f"{place}; chance is {about['chance']:.3f}."
    )
    if "significant" not in about:
        return text
    return f"{text} At a family-wise p ≤ 0.05, {about['significant'] or 'none'} of them survive."


STEP = Decoding()


class AnyEstimator(Protocol):
    """An estimator with scikit-learn's conventions."""

    def fit(self, *args: Any, **kwargs: Any) -> Any: ...


_AS_VALUES: dict[str, Any] = {
    **dict.fromkeys(("groups", "subjects", "blocks", "covariates"), Iterable[Any] | None),
    **dict.fromkeys(("train", "test"), Iterable[Any]),
    "model": AnyEstimator,
}
"""What Python can give in place of a name."""


@takes(DecodingOptions, without=["searchlight"], **_AS_VALUES)
def decode(
    data: Any,
    labels: Any = None,
    groups: Any = None,
    *,
    table: Any = None,
    mask: Any = None,
    regions: Any = None,
    atlas: Any = None,
    cv: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> DecodingResult:
    """Predict each run's `labels` from its patterns, by a model of the other runs.

    `data` is a `Patterns` or its folder, a (patterns, voxels) array, a 4-D image or a list of 3-D
    ones. `labels`, `groups` (the runs) and `blocks` have a value for each pattern, or name columns
    of the patterns' table or of `table` (a path or a DataFrame); by default trial_type, run and
    block. `cv` is a scikit-learn splitter.

    Only the voxels of `mask` are used. Each of `regions`, which are `Regions`, a label image or a
    dict of masks and spheres, is decoded too, into `.regions`. `atlas` has the region that `mask`
    may name; without `regions`, its own are decoded.

    `options` are those of `DecodingOptions`, such as `classes`, `model` and `permutations`. For
    cross-decoding, `train` and `test` are text such as "phase=seen", or boolean arrays. `model` may
    be a scikit-learn estimator.

    With `subjects`, which is a column's name or a value for each pattern, whole subjects are held
    out. `covariates` then names columns, or is a table or an array with a row for each pattern.
    `data` may also be a list or dict of `Patterns` or their folders, one for each subject. `groups`
    may then be the subjects' sites or families, which are held out whole.

    Patterns with lags are decoded at each, into `.by_lag`, and from each to each, into
    `.across_lags`. The rest of the result is then of each trial's mean over the lags.

    A DataFrame or Series whose index names the subjects, or the table's rows, is joined by those
    names. Results are in the order of the table, or else of `subjects`.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(24, 20)) + 2 * labels[:, None]
    >>> gf.decode(patterns, labels, runs).accuracy
    1.0
    """
    if options.get("searchlight") is not None:
        raise OptionError("decode makes no searchlight. Call searchlight(..., radius=MM).")
    options |= {"labels": labels, "groups": groups}
    return _call(data, table, options, progress, mask=mask, regions=regions, atlas=atlas, cv=cv)


@takes(DecodingOptions, without=["searchlight", "select"], **_AS_VALUES)
def searchlight(
    data: Any,
    labels: Any = None,
    groups: Any = None,
    *,
    radius: float = 9.0,
    table: Any = None,
    mask: Any = None,
    atlas: Any = None,
    cv: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> SearchlightResult:
    """`decode` from the sphere of `radius` mm around every voxel; `.image()` is the map.

    The default model is ridge. Its penalty is not tuned: α is the number of voxels in the sphere.
    `data`, `labels`, `groups`, `table`, `mask` and `cv` are as in `decode`, and `atlas` has the
    region that `mask` may name.

    On a surface the radius is along the `mesh`, which patterns from `fit_trials` may already have.

    >>> import glmfmri as gf, nibabel as nib, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> volumes = np.random.default_rng(0).normal(size=(4, 4, 4, 24))
    >>> gf.searchlight(nib.Nifti1Image(volumes, np.eye(4)), labels, runs, radius=1).image().shape
    (4, 4, 4)
    """
    if options.get("select") is not None or "searchlight" in options:
        raise OptionError("A searchlight uses every voxel within its radius. Give only the radius.")
    # A radius of 0 is refused, as None would not be.
    options |= {"labels": labels, "groups": groups, "searchlight": radius or 0}
    mask = mask_in_atlas(mask, atlas)
    return _call(data, table, options, progress, mask=mask, cv=cv, is_searchlight=True)


def _call(data: Any, table: Any, options: dict[str, Any], progress: Progress, **inputs: Any) -> Any:
    """Run the step on what only Python can give: several subjects' patterns, and values.

    Values move from the `options` to the `inputs`, and leave names in their place.
    """
    members = list(data.values()) if isinstance(data, Mapping) else data
    if isinstance(members, list | tuple) and members and all(map(is_a_set, members)):
        data, options["subjects"] = join_subjects(data, options.get("subjects")), SUBJECT_COLUMN
    elif isinstance(data, Mapping):
        raise InputError(
            "A dict must have each subject's Patterns, or their folders. Give an array for each "
            "subject as pd.DataFrame(data).T, which is joined by name, and images as a list."
        )
    columns = {}
    for name in ("labels", "groups", "blocks", "subjects"):
        if (given := options.pop(name, None)) is not None:
            if not isinstance(given, str):
                columns[name], given = given, name
            options["target" if name == "labels" else name] = given
    has_table = table is not None or isinstance(data, Patterns | str | os.PathLike)
    if not _names_columns(options.get("covariates"), has_table):
        covariates = covariate_table(options["covariates"])
        if clash := [name for name in covariates if name in columns]:
            raise OptionError(f"A covariate cannot be called {listing(clash)}. Rename it.")
        options["covariates"] = list(covariates)
        columns |= dict(covariates.items())
    if not isinstance(options.get("model", "auto"), str):
        inputs["estimator"], options["model"] = options["model"], model_like(options["model"])
        if options.get("alpha") is not None:
            raise OptionError("alpha is for the named models. Set the penalty in the estimator.")
    arrays = [name for name in ("train", "test") if not isinstance(options.get(name), str | None)]
    inputs["sides"] = {name: options.pop(name) for name in arrays}
    return STEP.call(DecodeInputs(data, table, columns=columns, **inputs), options, progress)


def _names_columns(covariates: Any, has_table: bool) -> bool:
    """Whether `covariates` names columns, rather than holding a value for each pattern."""
    if not isinstance(covariates, list | tuple):
        return isinstance(covariates, str | None)
    is_text = all(isinstance(name, str) for name in covariates)
    return not covariates or (has_table and is_text and len(set(covariates)) == len(covariates))


def save_decoder(result: Any, folder: str | os.PathLike[str]) -> None:
    """Save a `Decoder`, or that of a decoding's `result` or folder, in a `folder`.

    >>> import glmfmri as gf, numpy as np, tempfile
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(24, 20)) + 2 * labels[:, None]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gf.save_decoder(gf.decode(patterns, labels, runs), folder)
    ...     gf.load_decoder(folder).predict(patterns, runs)[:4]
    array([0, 1, 0, 1])
    """
    decoder = getattr(as_result(result, "decode"), "decoder", result)
    if not isinstance(decoder, Decoder):
        raise InputError(f"A {type(result).__name__} has no decoder. Give the result of decode.")
    if decoder.weights is None:
        raise OptionError(
            f"{decoder.model} is not linear in the voxels, so only a pickle could hold it. Use "
            "result.predict in this session, or decode with a linear model."
        )
    with ResultFolder(user_path(folder), "save").transaction() as out:
        write_outputs(out, decoder.space, decoder_outputs(decoder))
        out.provenance = Provenance(**describe_software())


def load_decoder(source: str | os.PathLike[str]) -> Decoder:
    """The decoder in a folder of `glmfmri decode`, of a study's subject or of `save_decoder`.

    Where the `source` holds several, give the file that ends in decoder.json.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(24, 20)) + 2 * labels[:, None]
    >>> _ = gf.save_decoder(gf.decode(patterns, labels, runs, model="ridge", alpha=1), "decoder")
    >>> gf.load_decoder("decoder").predict(patterns, runs)[:4].tolist()
    [0, 1, 0, 1]
    """
    path = user_path(source)
    files = [path] if path.is_file() else sorted(path.glob("*decoder.json"))
    if len(files) > 1:
        raise InputError(f"{path} holds {listing(file.name for file in files)}. Give one of them.")
    if not files:
        raise InputError(
            f"{path} holds no decoder. Give the output folder of glmfmri decode, or a subject's "
            "func folder in a study. If an earlier version wrote it, decode again."
        )
    return read_decoder(find_manifest(files[0]))
