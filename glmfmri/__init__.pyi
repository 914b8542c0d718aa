# Written by `make stubs` from the functions and their option classes. Do not edit it by hand.
# ruff: noqa: E501, RUF022, RUF100

import os
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from glmfmri.analyses.comparison.compute import ComparisonResult as ComparisonResult
from glmfmri.analyses.connectivity.options import ConnectivityOptions as _ConnectivityOptions
from glmfmri.analyses.connectivity.ppi import Ppi as Ppi
from glmfmri.analyses.connectivity.series import BetaSeries as BetaSeries
from glmfmri.analyses.decoding.analysis import AnyEstimator
from glmfmri.analyses.decoding.compute import DecodingResult as DecodingResult
from glmfmri.analyses.decoding.compute import SearchlightResult as SearchlightResult
from glmfmri.analyses.decoding.group import GroupDecoding as GroupDecoding
from glmfmri.analyses.decoding.options import GroupDecodingOptions as _GroupDecodingOptions
from glmfmri.analyses.encoding.compute import EncodingResult as EncodingResult
from glmfmri.analyses.encoding.options import EncodingOptions as _EncodingOptions
from glmfmri.analyses.reliability import Reliability as Reliability
from glmfmri.analyses.reliability import ReliabilityOptions as _ReliabilityOptions
from glmfmri.analyses.rsa.compute import RsaResult as RsaResult
from glmfmri.analyses.rsa.group_step import GroupRsa as GroupRsa
from glmfmri.analyses.rsa.items import ItemSimilarity as ItemSimilarity
from glmfmri.analyses.rsa.items_group import ItemTests as ItemTests
from glmfmri.analyses.rsa.options import GroupItemOptions as _GroupItemOptions
from glmfmri.analyses.rsa.options import GroupRsaOptions as _GroupRsaOptions
from glmfmri.analyses.rsa.options import ItemOptions as _ItemOptions
from glmfmri.decoding.decoder import Decoder as Decoder
from glmfmri.decoding.options import DecodingOptions as _DecodingOptions
from glmfmri.design.matrix import Design as Design
from glmfmri.design.options import DesignOptions as _DesignOptions
from glmfmri.design.response_model import Response
from glmfmri.design.strategies import Strategy as _Strategy
from glmfmri.errors import GlmfmriError as GlmfmriError
from glmfmri.errors import GlmfmriWarning as GlmfmriWarning
from glmfmri.glm.checks.findings import Checks as Checks
from glmfmri.glm.contrast import Contrast as Contrast
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.glm.fit import Fit as Fit
from glmfmri.glm.group.fit import GroupContrast as GroupContrast
from glmfmri.group.fit import GroupFit as GroupFit
from glmfmri.group.options import GroupModel as _GroupModel
from glmfmri.group.options import GroupOptions as _GroupOptions
from glmfmri.inference.options import InferenceOptions as _InferenceOptions
from glmfmri.io.images import ImageLike
from glmfmri.io.meshes import MeshFiles
from glmfmri.io.regions.regions import Functional
from glmfmri.io.regions.regions import Regions as _Regions
from glmfmri.notices import Notice as Notice
from glmfmri.parallel import Progress
from glmfmri.patterns.options import TrialOptions as _TrialOptions
from glmfmri.patterns.patterns import Patterns as Patterns
from glmfmri.regions.sample_size import SampleSize as SampleSize
from glmfmri.runs.model import Model as _Model
from glmfmri.runs.run import Run as Run
from glmfmri.runs.tables import Censor, Confounds, Events
from glmfmri.saving import Folder
from glmfmri.similarity.options import RsaSettings as _RsaSettings
from glmfmri.study.level import PathLike as _PathLike
from glmfmri.study.model import StudyModel as StudyModel
from glmfmri.study.model_file import ModelLike
from glmfmri.study.results import StudyGroup as StudyGroup
from glmfmri.study.results import StudyResult as StudyResult
from glmfmri.thresholds.apply import Test
from glmfmri.thresholds.inputs import StatisticOptions as _StatisticOptions
from glmfmri.thresholds.result import Thresholded as Thresholded

__all__ = [
    "BetaSeries",
    "Checks",
    "ComparisonResult",
    "ConnectivityOptions",
    "Contrast",
    "Decoder",
    "DecodingOptions",
    "DecodingResult",
    "Design",
    "DesignOptions",
    "EncodingOptions",
    "EncodingResult",
    "Fit",
    "GlmfmriError",
    "GlmfmriWarning",
    "GroupContrast",
    "GroupDecoding",
    "GroupDecodingOptions",
    "GroupFit",
    "GroupItemOptions",
    "GroupModel",
    "GroupOptions",
    "GroupRsa",
    "GroupRsaOptions",
    "InferenceOptions",
    "ItemOptions",
    "ItemSimilarity",
    "ItemTests",
    "Model",
    "Notice",
    "Patterns",
    "Ppi",
    "Regions",
    "Reliability",
    "ReliabilityOptions",
    "RsaResult",
    "RsaSettings",
    "Run",
    "SampleSize",
    "SearchlightResult",
    "StatisticOptions",
    "Strategy",
    "StudyGroup",
    "StudyModel",
    "StudyResult",
    "Thresholded",
    "TrialOptions",
    "__version__",
    "beta_series",
    "compare_models",
    "conjunction",
    "decode",
    "decode_group",
    "design_matrix",
    "encode",
    "fit_glm",
    "fit_group",
    "fit_ppi",
    "fit_trials",
    "item_similarity",
    "items_group",
    "load",
    "load_contrast",
    "load_decoder",
    "read_model_file",
    "region_table",
    "region_tests",
    "reliability",
    "report_figures",
    "rsa",
    "rsa_group",
    "run_study",
    "sample_size",
    "save_decoder",
    "save_regions",
    "searchlight",
    "threshold",
    "write_report",
]

class ConnectivityOptions(_ConnectivityOptions):
    """How connectivity is measured. Seeds and the other regions are described apart.

    >>> ConnectivityOptions(seeds="L_FFC").seeds
    ('L_FFC',)

    Other Parameters
    ----------------
    method : 'ppi' | 'beta-series' | 'both', default 'ppi'
        ppi fits the seed's interaction with each condition. beta-series correlates trial estimates,
        and needs many trials.
    seeds : str | Iterable[str], default ()
        The regions that get maps, by name or pattern. By default the masks and spheres; or if there
        are none, the atlas's regions, provided that they are at most 20. With more parcels than
        that, a PPI is fitted between all pairs and has no maps.
    interaction : 'neural' | 'bold', default 'neural'
        For PPI: neural forms the interaction after deconvolution, and bold without one.
    trials : str | Iterable[str], default ()
        For beta series: the conditions whose events are trials; by default all.
    estimates : 'ridge' | 'lsa' | 'lss', default 'ridge'
        For beta series: how trials are estimated. They are never denoised.
    """
    def __init__(
        self,
        *,
        method: Literal["ppi", "beta-series", "both"] = "ppi",
        seeds: str | Iterable[str] = (),
        interaction: Literal["neural", "bold"] = "neural",
        trials: str | Iterable[str] = (),
        estimates: Literal["ridge", "lsa", "lss"] = "ridge",
    ) -> None: ...

class DecodingOptions(_DecodingOptions):
    """A cross-validated decoding analysis.

    >>> DecodingOptions(model="ridge", permutations=999).target
    'trial_type'

    Other Parameters
    ----------------
    target : str, default 'trial_type'
        The column to predict.
    groups : str, default 'run'
        The column that names the runs, which are held out one at a time. With subjects, it may name
        their sites or families, which are then held out whole.
    subjects : str | None, default None
        The column that names the subjects, who are then held out whole. Each may have one label,
        such as a diagnosis, or patterns of several conditions.
    covariates : str | Iterable[str], default ()
        Between subjects, columns such as site or age whose effect on each voxel is estimated in
        each training fold, and removed. A continuous target is adjusted for them too.
    folds : int | None, default None
        The number of folds. By default each run is one, and more than 20 runs are dealt into 10.
        Between subjects it is 5 if each has one label, and otherwise one for each subject. Sites that
        groups names get a fold each.
    classes : str | Iterable[str] | Iterable[float] | None, default ()
        Decode only these classes. NAME=A,B merges several into one.
    train : str | None, default None
        Train only on these rows, as in phase=seen or run=1,2,3. By default, all but those tested.
    test : str | None, default None
        Test only on these rows, as in phase=imagined. By default, all but those trained on.
    model : 'auto' | 'logistic' | 'softmax' | 'ridge' | 'svm' | 'l1' | 'regression', default 'auto'
        Logistic and softmax both mean logistic for two classes and softmax for more; l1 is their
        sparse form, and svm a linear support vector machine. Auto is logistic, but ridge in a
        searchlight and regression for a continuous target.
    auc : bool, default False
        Test the area under the ROC curve in place of the balanced accuracy: in permutations,
        regions, searchlights and the group.
    alpha : float | 'auto' | None, default None
        A fixed penalty on the standardised voxels. By default nested validation chooses it, and a
        searchlight uses the number of voxels in the sphere.
    select : int | None, default None
        Keep this many voxels, ranked by their F statistic in each training fold. It does not apply
        to spheres.
    centre : bool | None, default None
        Centre each run's patterns on their mean. By default yes, unless class proportions differ
        much between runs.
    searchlight : float | None, default None
        Also decode from a sphere of this radius, in mm, around each voxel.
    permutations : int, default 0
        Repeat the whole validation with labels shuffled within runs, for a p-value; 1000 is
        usual.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, along which a searchlight on surface
        data measures its radius. By default the one that the patterns were estimated with.
    blocks : str | None, default None
        The column whose blocks of trials are shuffled whole, or none. By default the column named
        block, if there is one.
    seed : int, default 0
        Seed of the permutations, and of the folds of subjects.
    """
    def __init__(
        self,
        *,
        target: str = "trial_type",
        groups: str = "run",
        subjects: str | None = None,
        covariates: str | Iterable[str] = (),
        folds: int | None = None,
        classes: str | Iterable[str] | Iterable[float] | None = (),
        train: str | None = None,
        test: str | None = None,
        model: Literal["auto", "logistic", "softmax", "ridge", "svm", "l1", "regression"] = "auto",
        auc: bool = False,
        alpha: float | Literal["auto"] | None = None,
        select: int | None = None,
        centre: bool | None = None,
        searchlight: float | None = None,
        permutations: int = 0,
        mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        blocks: str | None = None,
        seed: int = 0,
    ) -> None: ...

class DesignOptions(_DesignOptions):
    """How events and confounds become a design matrix. Times are in seconds.

    The options of `Strategy`, such as `motion` and `censor_fd`, can be given as keywords too.

    >>> DesignOptions(hrf="spm+derivative", high_pass=100).drift
    'cosine'

    Other Parameters
    ----------------
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    amplitude_column : str | None, default None
        The events column that scales each event's response, uncentred, as FSL's third column.
    modulators : str | Iterable[str] | None, default ()
        Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one.
    response_time : str | None, default None
        The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
        term response_time, over all conditions, which lasts as long as each response.
    orthogonalize : bool, default False
        Orthogonalise each modulator against its condition and the modulators before it.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    motion : 0 | 6 | 12 | 24, default 6
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'], default ()
        Mean signals: any of csf, white_matter and global_signal.
    compcor : int, default 0
        Use up to this many CompCor components, with the cosines that they were computed after.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool, default True
        Censor the volumes that are marked as not yet in the steady state.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    """
    def __init__(
        self,
        *,
        hrf: str | Response = "spm",
        high_pass: float | None = 128.0,
        drift: Literal["cosine", "polynomial", "none"] = "cosine",
        polynomial_degree: int | None = None,
        condition_column: str | None = None,
        conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
        define: str | Iterable[str] | Mapping[str, Any] | None = (),
        event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        event_key: str | Iterable[str] = (),
        select_events: str | None = None,
        ignore_columns: str | Iterable[str] | None = (),
        missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
        duration_column: str | None = None,
        duration: float | None = None,
        missing_duration: float | None = None,
        allow_overlap: bool = False,
        stopped_early: bool = False,
        amplitude_column: str | None = None,
        modulators: str | Iterable[str] | None = (),
        response_time: str | None = None,
        orthogonalize: bool = False,
        onset_shift: float = 0.0,
        confound_columns: str | Iterable[str] | None = (),
        motion: Literal[0, 6, 12, 24] = 6,
        tissue: Literal["csf", "white_matter", "global_signal"]
        | Iterable[Literal["csf", "white_matter", "global_signal"]] = (),
        compcor: int = 0,
        compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
        censor_fd: float | None = None,
        censor_dvars: float | None = None,
        censor_before: int = 0,
        censor_after: int = 0,
        censor_non_steady: bool = True,
        extra_tables: str | Iterable[str] = (),
    ) -> None: ...

class EncodingOptions(_EncodingOptions):
    """Which features predict the voxels, and how they are penalised.

    >>> EncodingOptions(delays=[2, 4, 6]).delays
    (2.0, 4.0, 6.0)

    Other Parameters
    ----------------
    columns : str | Iterable[str], default ()
        The features, by name or pattern: columns of the features tables or, if there are none, of
        the events. A column of words gives a feature for each word.
    per : 'volume' | 'event' | None, default None
        What a row of a features table describes. By default a volume.
    delays : float | Iterable[float], default ()
        Use copies of the features, this many seconds later, in place of convolving them. Each is a
        multiple of the TR; 0 takes the features as they are.
    groups : Mapping[str, str | Iterable[str]], default {}
        For each group with a penalty of its own, its features' names or patterns.
    partition : bool, default False
        Also split R² into what only each group predicts, and what the groups share. The model is
        fitted again without each group.
    candidates : int, default 12
        How many balances between the groups are tried. Each takes as long as a plain fit.
    alpha : float | None, default None
        One penalty for all voxels. By default each voxel's is chosen within the training runs.
    folds : int, default 5
        At most this many folds. With more runs, neighbouring ones are held out together.
    standardize : bool, default True
        Give all features the same variance, so that their units do not decide their penalty.
    weights : bool, default True
        Also estimate a map for each feature. They take 4 bytes for each feature and voxel.
    """
    def __init__(
        self,
        *,
        columns: str | Iterable[str] = (),
        per: Literal["volume", "event"] | None = None,
        delays: float | Iterable[float] = (),
        groups: Mapping[str, str | Iterable[str]] = {},
        partition: bool = False,
        candidates: int = 12,
        alpha: float | None = None,
        folds: int = 5,
        standardize: bool = True,
        weights: bool = True,
    ) -> None: ...

class GroupDecodingOptions(_GroupDecodingOptions):
    """A group test of decoding scores.

    >>> GroupDecodingOptions(draws=999).alpha
    0.05

    Other Parameters
    ----------------
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    sided : 'two' | 'positive' | 'negative' | None, default None
        Which effects a t test looks for. By default positive for the mean alone, and else two.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        subject's noise is learnt from all the regions.
    draws : int, default 9999
        How often one of each subject's own permutations is drawn, to make the group's null.
    alpha : float, default 0.05
        The family-wise error rate of the tests, and of the lower bounds on prevalence.
    seed : int, default 0
        Seed of the draws.
    """
    def __init__(
        self,
        *,
        subjects: str | None = None,
        contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
        sided: Literal["two", "positive", "negative"] | None = None,
        equal_variances: bool = False,
        draws: int = 9999,
        alpha: float = 0.05,
        seed: int = 0,
    ) -> None: ...

class GroupItemOptions(_GroupItemOptions):
    """A group test of item similarity.

    >>> GroupItemOptions().sided
    'two'

    Other Parameters
    ----------------
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for. Items can also grow less like themselves.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        subject's noise is learnt from all the regions.
    """
    def __init__(
        self,
        *,
        subjects: str | None = None,
        contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
        sided: Literal["two", "positive", "negative"] = "two",
        equal_variances: bool = False,
    ) -> None: ...

class GroupModel(_GroupModel):
    """How subjects' maps are modelled.

    >>> GroupModel(formula="group + age", subjects="site != 'b'").columns
    ('group', 'age', 'site')

    Other Parameters
    ----------------
    formula : str, default '1'
        Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone.
        Random terms make it a mixed model: 'group * months + (1 + months | participant_id)'.
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the table: COLUMN=CODE for each, as in age=-999.
    within : Mapping[str, str | Iterable[str]] | Mapping[str, Sequence[float]] | str | Sequence[str] | None, default {}
        Within-subject factors over first-level conditions, each with its levels, as in
        'load=low,high'. They are crossed with each other and with the formula.
    cells : str | Iterable[str], default ()
        The first-level name of each cell of within, with the last factor changing fastest; or one
        pattern such as '{load}_{side}'. By default the cell's levels, in the order of the factors.
    within_test : 'auto' | 'multivariate' | 'univariate', default 'auto'
        The F test of several differences within subjects. univariate has the Greenhouse-Geisser
        correction. auto is multivariate, unless the subjects are too few for that.
    method : 'ols' | 'mixed', default 'ols'
        ols tests the subjects' effects. mixed also weights each by its first-level variance.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        map's noise is learnt from all its voxels or regions.
    min_coverage : float, default 0.5
        The share of subjects, in each group compared, who must have data for a voxel's test.
    blocks : str | None, default None
        A column of the table, such as site. Subjects are permuted only within its levels.
    in_order : bool, default False
        Vouch that the table's rows are in the order of the maps, where no label joins them.
    zeros : 'auto' | 'missing' | 'data', default 'auto'
        What an exact 0 in a map means. auto takes it for outside the brain, except in glmfmri's
        own maps and in maps of few values around 0, such as accuracy minus chance.
    chance : float | None, default None
        Subtracted from every map, for accuracy maps from other tools.
    """
    def __init__(
        self,
        *,
        formula: str = "1",
        subjects: str | None = None,
        missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
        within: Mapping[str, str | Iterable[str]]
        | Mapping[str, Sequence[float]]
        | str
        | Sequence[str]
        | None = {},
        cells: str | Iterable[str] = (),
        within_test: Literal["auto", "multivariate", "univariate"] = "auto",
        method: Literal["ols", "mixed"] = "ols",
        equal_variances: bool = False,
        min_coverage: float = 0.5,
        blocks: str | None = None,
        in_order: bool = False,
        zeros: Literal["auto", "missing", "data"] = "auto",
        chance: float | None = None,
    ) -> None: ...

class GroupOptions(_GroupOptions):
    """A group model, the contrasts to write and how to threshold them.

    >>> GroupOptions(formula="group", contrasts={"disease": "patient - control"}).contrasts
    ('disease=patient - control',)

    Other Parameters
    ----------------
    formula : str, default '1'
        Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone.
        Random terms make it a mixed model: 'group * months + (1 + months | participant_id)'.
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the table: COLUMN=CODE for each, as in age=-999.
    within : Mapping[str, str | Iterable[str]] | Mapping[str, Sequence[float]] | str | Sequence[str] | None, default {}
        Within-subject factors over first-level conditions, each with its levels, as in
        'load=low,high'. They are crossed with each other and with the formula.
    cells : str | Iterable[str], default ()
        The first-level name of each cell of within, with the last factor changing fastest; or one
        pattern such as '{load}_{side}'. By default the cell's levels, in the order of the factors.
    within_test : 'auto' | 'multivariate' | 'univariate', default 'auto'
        The F test of several differences within subjects. univariate has the Greenhouse-Geisser
        correction. auto is multivariate, unless the subjects are too few for that.
    method : 'ols' | 'mixed', default 'ols'
        ols tests the subjects' effects. mixed also weights each by its first-level variance.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        map's noise is learnt from all its voxels or regions.
    min_coverage : float, default 0.5
        The share of subjects, in each group compared, who must have data for a voxel's test.
    blocks : str | None, default None
        A column of the table, such as site. Subjects are permuted only within its levels.
    in_order : bool, default False
        Vouch that the table's rows are in the order of the maps, where no label joins them.
    zeros : 'auto' | 'missing' | 'data', default 'auto'
        What an exact 0 in a map means. auto takes it for outside the brain, except in glmfmri's
        own maps and in maps of few values around 0, such as accuracy minus chance.
    chance : float | None, default None
        Subtracted from every map, for accuracy maps from other tools.
    threshold : 'fdr' | 'bonferroni' | 'uncorrected', default 'fdr'
        Correction for the number of voxels tested.
    alpha : float | None, default None
        Error rate: 0.05 by default, or 0.001 for an uncorrected threshold.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for: two for both signs, positive or negative.
    beyond : float | None, default None
        Test that an effect exceeds this size, in the effects' unit, not just that it is not 0.
    within_size : float | None, default None
        Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
        may be written as within, wherever that does not name within-subject factors.
    min_cluster_size : int, default 1
        Leave out clusters with fewer voxels or vertices. This is not a correction.
    connectivity : 6 | 18 | 26, default 6
        Voxels are neighbours if they share a face (6), also an edge (18) or also a corner (26).
    mesh : str | Path | Iterable[str | Path], default ()
        Surface meshes, which clusters of vertices need. For CIFTI, the left and then the right.
    peaks_per_cluster : int, default 3
        The most local maxima that the table of peaks lists for one cluster.
    peak_distance : float, default 8.0
        The least distance between two listed peaks of one cluster, in mm.
    across_contrasts : bool, default False
        Correct all contrasts together, so that the error rate holds over them all.
    conjunctions : str | Iterable[str], default ()
        Each NAME=A & B, with the names of contrasts: where all of those effects are present.
    permutations : int, default 0
        Permutations for family-wise p-values, which then threshold the map; 5000 is usual.
    tfce : bool, default False
        With permutations, also use threshold-free cluster enhancement.
    cluster_threshold : float, default 0.001
        The uncorrected p that forms clusters for the permutation test of cluster mass.
    fwe : 'voxel' | 'cluster' | 'tfce' | None, default None
        Which permutation test thresholds the map: voxel (the maximum statistic), cluster (mass) or
        tfce. By default voxel, or tfce if that is asked for.
    seed : int, default 0
        Seed of the random permutations.
    table : str | Path | None, default None
        Table with a row per subject or per map. In a BIDS study, by default participants.tsv
        with the columns of sessions.tsv and phenotype.
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    atlas : Any, default None
        Names the clusters and peaks. By default that of [regions], or in MNI space a fetched one.
    """
    def __init__(
        self,
        *,
        formula: str = "1",
        subjects: str | None = None,
        missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
        within: Mapping[str, str | Iterable[str]]
        | Mapping[str, Sequence[float]]
        | str
        | Sequence[str]
        | None = {},
        cells: str | Iterable[str] = (),
        within_test: Literal["auto", "multivariate", "univariate"] = "auto",
        method: Literal["ols", "mixed"] = "ols",
        equal_variances: bool = False,
        min_coverage: float = 0.5,
        blocks: str | None = None,
        in_order: bool = False,
        zeros: Literal["auto", "missing", "data"] = "auto",
        chance: float | None = None,
        threshold: Literal["fdr", "bonferroni", "uncorrected"] = "fdr",
        alpha: float | None = None,
        sided: Literal["two", "positive", "negative"] = "two",
        beyond: float | None = None,
        within_size: float | None = None,
        min_cluster_size: int = 1,
        connectivity: Literal[6, 18, 26] = 6,
        mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        peaks_per_cluster: int = 3,
        peak_distance: float = 8.0,
        across_contrasts: bool = False,
        conjunctions: str | Iterable[str] = (),
        permutations: int = 0,
        tfce: bool = False,
        cluster_threshold: float = 0.001,
        fwe: Literal["voxel", "cluster", "tfce"] | None = None,
        seed: int = 0,
        table: str | PathLike[str] | None = None,
        contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
        atlas: Any = None,
    ) -> None: ...

class GroupRsaOptions(_GroupRsaOptions):
    """A group test of distances and of models' scores.

    >>> GroupRsaOptions(sided="positive", permutations=999).permutations
    999

    Other Parameters
    ----------------
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    sided : 'two' | 'positive' | 'negative' | None, default None
        Which effects a t test looks for. By default positive for the mean alone, and else two.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        subject's noise is learnt from all the regions.
    permutations : int, default 4999
        How many sign flips or permutations of the subjects make the null distribution.
    seed : int, default 0
        Seed of the permutations.
    """
    def __init__(
        self,
        *,
        subjects: str | None = None,
        contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
        sided: Literal["two", "positive", "negative"] | None = None,
        equal_variances: bool = False,
        permutations: int = 4999,
        seed: int = 0,
    ) -> None: ...

class InferenceOptions(_InferenceOptions):
    """How a map is thresholded, including by permutation where the data are at hand.

    These are the keywords of `threshold`.

    >>> InferenceOptions(threshold="bonferroni", sided="positive").level
    0.05

    Other Parameters
    ----------------
    threshold : 'fdr' | 'bonferroni' | 'uncorrected', default 'fdr'
        Correction for the number of voxels tested.
    alpha : float | None, default None
        Error rate: 0.05 by default, or 0.001 for an uncorrected threshold.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for: two for both signs, positive or negative.
    beyond : float | None, default None
        Test that an effect exceeds this size, in the effects' unit, not just that it is not 0.
    within_size : float | None, default None
        Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
        may be written as within, wherever that does not name within-subject factors.
    min_cluster_size : int, default 1
        Leave out clusters with fewer voxels or vertices. This is not a correction.
    connectivity : 6 | 18 | 26, default 6
        Voxels are neighbours if they share a face (6), also an edge (18) or also a corner (26).
    mesh : str | Path | Iterable[str | Path], default ()
        Surface meshes, which clusters of vertices need. For CIFTI, the left and then the right.
    peaks_per_cluster : int, default 3
        The most local maxima that the table of peaks lists for one cluster.
    peak_distance : float, default 8.0
        The least distance between two listed peaks of one cluster, in mm.
    across_contrasts : bool, default False
        Correct all contrasts together, so that the error rate holds over them all.
    conjunctions : str | Iterable[str], default ()
        Each NAME=A & B, with the names of contrasts: where all of those effects are present.
    permutations : int, default 0
        Permutations for family-wise p-values, which then threshold the map; 5000 is usual.
    tfce : bool, default False
        With permutations, also use threshold-free cluster enhancement.
    cluster_threshold : float, default 0.001
        The uncorrected p that forms clusters for the permutation test of cluster mass.
    fwe : 'voxel' | 'cluster' | 'tfce' | None, default None
        Which permutation test thresholds the map: voxel (the maximum statistic), cluster (mass) or
        tfce. By default voxel, or tfce if that is asked for.
    seed : int, default 0
        Seed of the random permutations.
    """
    def __init__(
        self,
        *,
        threshold: Literal["fdr", "bonferroni", "uncorrected"] = "fdr",
        alpha: float | None = None,
        sided: Literal["two", "positive", "negative"] = "two",
        beyond: float | None = None,
        within_size: float | None = None,
        min_cluster_size: int = 1,
        connectivity: Literal[6, 18, 26] = 6,
        mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        peaks_per_cluster: int = 3,
        peak_distance: float = 8.0,
        across_contrasts: bool = False,
        conjunctions: str | Iterable[str] = (),
        permutations: int = 0,
        tfce: bool = False,
        cluster_threshold: float = 0.001,
        fwe: Literal["voxel", "cluster", "tfce"] | None = None,
        seed: int = 0,
    ) -> None: ...

class ItemOptions(_ItemOptions):
    """Which trials show the same item in two phases. The table [items], and keywords.

    >>> ItemOptions(item="word", first="task=study", split="memory").matched
    ['trial_type']

    Other Parameters
    ----------------
    item : str, default 'item'
        The column that names each trial's item, alike in both phases.
    first : str | None, default None
        The trials of the first phase, as in task=study or run=1,2. It must be given.
    second : str | None, default None
        Those of the second phase, which lie in other runs. By default, all the rest.
    split : str | None, default None
        A column of either phase, such as whether the item was remembered. Each of its levels gets a
        result, and so does each difference of two.
    match : str | Iterable[str], default ('trial_type',)
        The columns, or none, in which the different items must agree with the item itself, so that
        a category's pattern does not pass for an item's.
    """
    def __init__(
        self,
        *,
        item: str = "item",
        first: str | None = None,
        second: str | None = None,
        split: str | None = None,
        match: str | Iterable[str] = ("trial_type",),
    ) -> None: ...

class Model(_Model):
    """How runs are modelled and fitted. Times are in seconds.

    Its options are also keywords of `fit_glm`, flags of `glmfmri fit`, and the table [model].

    >>> Model(hrf="glover", smooth=6).high_pass
    128.0

    Other Parameters
    ----------------
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    amplitude_column : str | None, default None
        The events column that scales each event's response, uncentred, as FSL's third column.
    modulators : str | Iterable[str] | None, default ()
        Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one.
    response_time : str | None, default None
        The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
        term response_time, over all conditions, which lasts as long as each response.
    orthogonalize : bool, default False
        Orthogonalise each modulator against its condition and the modulators before it.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    noise : 'auto' | 'ar1' | 'ols', default 'auto'
        Noise model. auto gives calibrated p-values; ar1 and ols are for comparison with other
        tools, and give too many false positives on real data.
    smooth : float | None, default None
        Full width at half maximum of spatial smoothing, in mm. None by default.
    parcels : str | Path | Iterable[str | Path], default ()
        A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
        place of its voxels or vertices.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, on which surface data are smoothed,
        clustered and drawn. A study finds it by itself.
    ridge : 'auto' | float | None, default None
        Also give ridge estimates, with this penalty or with auto. t, z and p stay unpenalised.
    scale : 'auto' | 'percent' | 'none', default 'auto'
        Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
        percent unless the data have no baseline.
    motion : 0 | 6 | 12 | 24, default 6
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'], default ()
        Mean signals: any of csf, white_matter and global_signal.
    compcor : int, default 0
        Use up to this many CompCor components, with the cosines that they were computed after.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool, default True
        Censor the volumes that are marked as not yet in the steady state.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    """
    def __init__(
        self,
        *,
        hrf: str | Response = "spm",
        high_pass: float | None = 128.0,
        drift: Literal["cosine", "polynomial", "none"] = "cosine",
        polynomial_degree: int | None = None,
        condition_column: str | None = None,
        conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
        define: str | Iterable[str] | Mapping[str, Any] | None = (),
        event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        event_key: str | Iterable[str] = (),
        select_events: str | None = None,
        ignore_columns: str | Iterable[str] | None = (),
        missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
        duration_column: str | None = None,
        duration: float | None = None,
        missing_duration: float | None = None,
        allow_overlap: bool = False,
        stopped_early: bool = False,
        amplitude_column: str | None = None,
        modulators: str | Iterable[str] | None = (),
        response_time: str | None = None,
        orthogonalize: bool = False,
        onset_shift: float = 0.0,
        confound_columns: str | Iterable[str] | None = (),
        noise: Literal["auto", "ar1", "ols"] = "auto",
        smooth: float | None = None,
        parcels: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        ridge: Literal["auto"] | float | None = None,
        scale: Literal["auto", "percent", "none"] = "auto",
        motion: Literal[0, 6, 12, 24] = 6,
        tissue: Literal["csf", "white_matter", "global_signal"]
        | Iterable[Literal["csf", "white_matter", "global_signal"]] = (),
        compcor: int = 0,
        compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
        censor_fd: float | None = None,
        censor_dvars: float | None = None,
        censor_before: int = 0,
        censor_after: int = 0,
        censor_non_steady: bool = True,
        extra_tables: str | Iterable[str] = (),
    ) -> None: ...

class Regions(_Regions):
    """Regions from atlases, masks and spheres, as in `Regions(spheres={"ffa": (42, -54, -18, 8)})`.

    An image is a path, a nibabel image or an array. In a study it can also be how the name of each
    subject's own file ends, as in "desc-aparcaseg_dseg".

    >>> Regions(spheres={"ffa": (42, -54, -18, 8)}).title
    'ffa (8 mm around 42, -54, -18)'

    Other Parameters
    ----------------
    atlas : Any, default ()
        A label image, or one for each hemisphere; harvard-oxford or allen, once fetched; or what
        one of nilearn's atlas fetchers returns.
    names : Any, default None
        The atlas's names, if they are not beside it: a table, XML or a colour table.
    only : str | Iterable[str], default ()
        Use only these of the atlas's regions, by name, pattern or number. With no atlas, these of
        the parcels that the data consist of.
    masks : Mapping[str, Any], default {}
        A mask image for each name.
    spheres : Mapping[str, Iterable[float]], default {}
        For each name, the centre's x, y and z and the radius, in mm.
    functional : Mapping[str, Functional], default {}
        For each name, a region defined by function: a parcel, a contrast and how much is best.
    """
    def __init__(
        self,
        *,
        atlas: Any = (),
        names: Any = None,
        only: str | Iterable[str] = (),
        masks: Mapping[str, Any] = {},
        spheres: Mapping[str, Iterable[float]] = {},
        functional: Mapping[str, Functional] = {},
    ) -> None: ...

class ReliabilityOptions(_ReliabilityOptions):
    """Which intraclass correlation is measured, and of whom.

    >>> ReliabilityOptions(across="run").kind
    'consistency'

    Other Parameters
    ----------------
    across : str, default 'session'
        What tells a subject's repeats apart: session, run, or another column of the table.
    kind : 'consistency' | 'agreement', default 'consistency'
        consistency, ICC(3,1), forgives a shift of all subjects between sessions. agreement,
        ICC(2,1), counts it as error.
    subjects : str | None, default None
        Use only the maps whose row meets this query, as in "group == 'control'".
    zeros : 'auto' | 'missing' | 'data', default 'auto'
        What an exact 0 in a map means, as in a group model.
    """
    def __init__(
        self,
        *,
        across: str = "session",
        kind: Literal["consistency", "agreement"] = "consistency",
        subjects: str | None = None,
        zeros: Literal["auto", "missing", "data"] = "auto",
    ) -> None: ...

class RsaSettings(_RsaSettings):
    """How distances between conditions are measured, and compared with models.

    >>> RsaSettings(compare="rho-a").distance
    'crossnobis'

    Other Parameters
    ----------------
    target : str, default 'trial_type'
        The column of the patterns' table that names the conditions.
    conditions : str | Iterable[str], default ()
        Use only these conditions, by name or pattern.
    distance : 'crossnobis' | 'correlation', default 'crossnobis'
        crossnobis is the cross-validated Mahalanobis distance, which is 0 on average if two
        conditions do not differ. correlation is 1 minus the correlation across runs.
    noise : 'full' | 'diagonal' | 'none' | None, default None
        How much of the residuals' covariance weighs the voxels. By default full for crossnobis,
        and none for correlation.
    compare : 'spearman' | 'rho-a' | 'whitened-cosine' | 'regression', default 'spearman'
        How distances are compared with models. rho-a is a rank correlation that does not favour
        models with ties; regression fits all models together, with an intercept.
    searchlight : float | None, default None
        Also analyse the sphere of this radius in mm around every voxel.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surfaces for a searchlight, if the patterns do not know theirs.
    """
    def __init__(
        self,
        *,
        target: str = "trial_type",
        conditions: str | Iterable[str] = (),
        distance: Literal["crossnobis", "correlation"] = "crossnobis",
        noise: Literal["full", "diagonal", "none"] | None = None,
        compare: Literal["spearman", "rho-a", "whitened-cosine", "regression"] = "spearman",
        searchlight: float | None = None,
        mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    ) -> None: ...

class StatisticOptions(_StatisticOptions):
    """What another program's map holds, where its file does not say.

    >>> StatisticOptions(statistic="t", dof=19).dof
    (19.0,)

    Other Parameters
    ----------------
    statistic : 'z' | 't' | 'F' | None, default None
        What other programs' maps hold. By default what a map's header, sidecar or name says.
    dof : float | Iterable[float], default ()
        The degrees of freedom of such a map: one number for t, and two for F.
    """
    def __init__(
        self, *, statistic: Literal["z", "t", "F"] | None = None, dof: float | Iterable[float] = ()
    ) -> None: ...

class Strategy(_Strategy):
    """Confounds by kind, from a table with fMRIPrep's column names.

    >>> Strategy(motion=24, censor_fd=0.5).censor_fd
    0.5

    Other Parameters
    ----------------
    motion : 0 | 6 | 12 | 24, default 6
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'], default ()
        Mean signals: any of csf, white_matter and global_signal.
    compcor : int, default 0
        Use up to this many CompCor components, with the cosines that they were computed after.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool, default True
        Censor the volumes that are marked as not yet in the steady state.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    """
    def __init__(
        self,
        *,
        motion: Literal[0, 6, 12, 24] = 6,
        tissue: Literal["csf", "white_matter", "global_signal"]
        | Iterable[Literal["csf", "white_matter", "global_signal"]] = (),
        compcor: int = 0,
        compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
        censor_fd: float | None = None,
        censor_dvars: float | None = None,
        censor_before: int = 0,
        censor_after: int = 0,
        censor_non_steady: bool = True,
        extra_tables: str | Iterable[str] = (),
    ) -> None: ...

class TrialOptions(_TrialOptions):
    """Which responses are estimated, and how. `fit_trials` takes these as keywords.

    >>> import glmfmri as gf
    >>> gf.TrialOptions(per="run").chosen_method
    'lsa'

    Other Parameters
    ----------------
    method : 'ridge' | 'lsa' | 'lss' | None, default None
        ridge shrinks trials towards their run's common response; lsa fits all in one model; lss
        fits each against the rest. By default ridge per trial, and lsa per run.
    per : 'trial' | 'run', default 'trial'
        One estimate for each trial, or one for each condition in each run.
    trials : str | Iterable[str], default ()
        The conditions (names or patterns) whose events are trials; by default all. The others,
        such as cues, stay in the model as conditions.
    denoise : 'auto' | 'none', default 'none'
        auto removes noise that voxels share; the data choose how many components, possibly none.
        It can move a response into other voxels, so analyses of where information lies warn of it.
    lags : float | Iterable[float], default ()
        Seconds from each onset, such as 0 2 4 6. Each trial then has a pattern at each: the series
        itself, cleaned of confounds and drift, with no response assumed.
    """
    def __init__(
        self,
        *,
        method: Literal["ridge", "lsa", "lss"] | None = None,
        per: Literal["trial", "run"] = "trial",
        trials: str | Iterable[str] = (),
        denoise: Literal["auto", "none"] = "none",
        lags: float | Iterable[float] = (),
    ) -> None: ...

__version__: str

def beta_series(
    patterns: Any,
    regions: Any = None,
    smooth: float | None = None,
    *,
    atlas: Any = None,
    mask: Any = None,
) -> BetaSeries:
    """Correlate trial estimates within each condition; then call `.contrast("face - house")`.

    `patterns` are from `fit_trials`. Their folder serves too, but lacks the estimator that exact
    p-values need, and a warning says so. `regions` is anything that `Regions.of` takes, and
    may be left out for data in parcels. Only the voxels of `mask` are used, for the regions' means
    too. `atlas` has the region that `mask` may name, and without `regions` its own are the regions.
    `smooth`, in mm, applies to the voxels and not to the regions.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(4, 200, 12), "duration": 1, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (110, 20))  # volumes by voxels
    >>> patterns = gf.fit_trials(gf.Run(bold, events, tr=2), method="lsa")
    >>> gf.beta_series(patterns, np.arange(20) < 5).contrast("face").z.shape
    (20,)
    """

def compare_models(
    runs: Run | Iterable[Run],
    models: Any,
    mask: Any = None,
    regions: Any = None,
    atlas: Any = None,
    *,
    progress: bool | Progress = True,
    hrf: str | Response = "spm",
    high_pass: float | None = 128.0,
    drift: Literal["cosine", "polynomial", "none"] = "cosine",
    polynomial_degree: int | None = None,
    condition_column: str | None = None,
    conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
    define: str | Iterable[str] | Mapping[str, Any] | None = (),
    event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    event_key: str | Iterable[str] = (),
    select_events: str | None = None,
    ignore_columns: str | Iterable[str] | None = (),
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    duration_column: str | None = None,
    duration: float | None = None,
    missing_duration: float | None = None,
    allow_overlap: bool = False,
    stopped_early: bool = False,
    amplitude_column: str | None = None,
    modulators: str | Iterable[str] | None = (),
    response_time: str | None = None,
    orthogonalize: bool = False,
    onset_shift: float = 0.0,
    confound_columns: str | Iterable[str] | None = (),
    noise: Literal["auto", "ar1", "ols"] = "auto",
    smooth: float | None = None,
    parcels: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    scale: Literal["auto", "percent", "none"] = "auto",
    motion: Literal[0, 6, 12, 24] | None = None,
    tissue: Literal["csf", "white_matter", "global_signal"]
    | Iterable[Literal["csf", "white_matter", "global_signal"]]
    | None = None,
    compcor: int | None = None,
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
    censor_fd: float | None = None,
    censor_dvars: float | None = None,
    censor_before: int = 0,
    censor_after: int = 0,
    censor_non_steady: bool | None = None,
    extra_tables: str | Iterable[str] = (),
) -> ComparisonResult:
    """Score competing `models` in each voxel by how well they predict held-out runs.

    `runs` are two or more `glmfmri.Run` objects of one subject, and `mask` is as in `fit_glm`.
    `models` gives each model a name and the options of its task columns, such as `modulators` or
    `hrf`. `regions` is anything that `Regions.of` takes. `atlas` has the region that `mask` may
    name, and without `regions` its own are the regions. `options` are those of `glmfmri.Model` that
    all the models share, such as `motion` and `smooth`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> events = pd.DataFrame({"onset": np.arange(8, 150, 12), "duration": 2, "trial_type": "cue"})
    >>> events[["error", "value"]] = rng.normal(size=(12, 2))
    >>> signal = gf.design_matrix(events, 2 * np.arange(90), modulators="error").frame.iloc[:, [1]]
    >>> runs = [gf.Run(rng.normal(100 + 4 * signal, 1, (90, 20)), events, tr=2) for _ in "abc"]
    >>> models = {"error": {"modulators": ["error"]}, "value": {"modulators": ["value"]}}
    >>> scores = gf.compare_models(runs, models).scores
    >>> bool((scores["error"] > scores["value"]).all())
    True

    Other Parameters
    ----------------
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    amplitude_column : str | None, default None
        The events column that scales each event's response, uncentred, as FSL's third column.
    modulators : str | Iterable[str] | None, default ()
        Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one.
    response_time : str | None, default None
        The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
        term response_time, over all conditions, which lasts as long as each response.
    orthogonalize : bool, default False
        Orthogonalise each modulator against its condition and the modulators before it.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    noise : 'auto' | 'ar1' | 'ols', default 'auto'
        Noise model. auto gives calibrated p-values; ar1 and ols are for comparison with other
        tools, and give too many false positives on real data.
    smooth : float | None, default None
        Full width at half maximum of spatial smoothing, in mm. None by default.
    parcels : str | Path | Iterable[str | Path], default ()
        A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
        place of its voxels or vertices.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, on which surface data are smoothed,
        clustered and drawn. A study finds it by itself.
    scale : 'auto' | 'percent' | 'none', default 'auto'
        Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
        percent unless the data have no baseline.
    motion : 0 | 6 | 12 | 24 | None, default None
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
        By default 6 of fMRIPrep's table, unless confound_columns alone chooses.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'] | None, default None
        Mean signals: any of csf, white_matter and global_signal.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor : int | None, default None
        Use up to this many CompCor components, with the cosines that they were computed after.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool | None, default None
        Censor the volumes that are marked as not yet in the steady state.
        By default, unless confound_columns alone chooses.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def conjunction(
    contrasts: Iterable[Contrast | ImageLike],
    *,
    statistic: Literal["z", "t", "F"] | None = None,
    dof: float | Sequence[float] = (),
) -> Contrast:
    """Test whether every one of several effects is present, as Nichols et al. (2005) do.

    Each voxel takes the values of its weakest contrast, so its p is the largest of theirs and holds
    even if all but one of the effects are real. The contrasts need not be independent.

    t contrasts must agree in sign: the result is their minimum where all are positive, their
    maximum where all are negative, and 0 elsewhere. If any is an F test, so is the result, and
    signs play no part. A voxel is tested only where all of the contrasts are.

    `statistic` and `dof` describe other programs' images, as in `threshold`.

    `contrasts` are two or more contrasts or z images on one grid.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(3, 1, (2, 12, 100))
    >>> first, second = (gf.fit_group(sample).contrast("mean") for sample in maps)
    >>> np.allclose(gf.conjunction([first, second]).z, np.minimum(first.z, second.z))
    True
    """

def decode(
    data: Any,
    labels: Any = None,
    groups: str | Iterable[Any] | None = None,
    *,
    table: Any = None,
    mask: Any = None,
    regions: Any = None,
    atlas: Any = None,
    cv: Any = None,
    progress: bool | Progress = True,
    target: str = "trial_type",
    subjects: str | Iterable[Any] | None = None,
    covariates: str | Iterable[str] | Iterable[Any] | None = (),
    folds: int | None = None,
    classes: str | Iterable[str] | Iterable[float] | None = (),
    train: str | Iterable[Any] | None = None,
    test: str | Iterable[Any] | None = None,
    model: Literal["auto", "logistic", "softmax", "ridge", "svm", "l1", "regression"]
    | AnyEstimator = "auto",
    auc: bool = False,
    alpha: float | Literal["auto"] | None = None,
    select: int | None = None,
    centre: bool | None = None,
    permutations: int = 0,
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    blocks: str | Iterable[Any] | None = None,
    seed: int = 0,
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

    Other Parameters
    ----------------
    target : str, default 'trial_type'
        The column to predict.
    groups : str | Iterable[Any] | None, default None
        The column that names the runs, which are held out one at a time. With subjects, it may name
        their sites or families, which are then held out whole.
    subjects : str | Iterable[Any] | None, default None
        The column that names the subjects, who are then held out whole. Each may have one label,
        such as a diagnosis, or patterns of several conditions.
    covariates : str | Iterable[str] | Iterable[Any] | None, default ()
        Between subjects, columns such as site or age whose effect on each voxel is estimated in
        each training fold, and removed. A continuous target is adjusted for them too.
    folds : int | None, default None
        The number of folds. By default each run is one, and more than 20 runs are dealt into 10.
        Between subjects it is 5 if each has one label, and otherwise one for each subject. Sites that
        groups names get a fold each.
    classes : str | Iterable[str] | Iterable[float] | None, default ()
        Decode only these classes. NAME=A,B merges several into one.
    train : str | Iterable[Any] | None, default None
        Train only on these rows, as in phase=seen or run=1,2,3. By default, all but those tested.
    test : str | Iterable[Any] | None, default None
        Test only on these rows, as in phase=imagined. By default, all but those trained on.
    model : 'auto' | 'logistic' | 'softmax' | 'ridge' | 'svm' | 'l1' | 'regression' | AnyEstimator, default 'auto'
        Logistic and softmax both mean logistic for two classes and softmax for more; l1 is their
        sparse form, and svm a linear support vector machine. Auto is logistic, but ridge in a
        searchlight and regression for a continuous target.
    auc : bool, default False
        Test the area under the ROC curve in place of the balanced accuracy: in permutations,
        regions, searchlights and the group.
    alpha : float | 'auto' | None, default None
        A fixed penalty on the standardised voxels. By default nested validation chooses it, and a
        searchlight uses the number of voxels in the sphere.
    select : int | None, default None
        Keep this many voxels, ranked by their F statistic in each training fold. It does not apply
        to spheres.
    centre : bool | None, default None
        Centre each run's patterns on their mean. By default yes, unless class proportions differ
        much between runs.
    permutations : int, default 0
        Repeat the whole validation with labels shuffled within runs, for a p-value; 1000 is
        usual.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, along which a searchlight on surface
        data measures its radius. By default the one that the patterns were estimated with.
    blocks : str | Iterable[Any] | None, default None
        The column whose blocks of trials are shuffled whole, or none. By default the column named
        block, if there is one.
    seed : int, default 0
        Seed of the permutations, and of the folds of subjects.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def decode_group(
    *,
    progress: bool | Progress = True,
    subjects: str | None = None,
    contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
    sided: Literal["two", "positive", "negative"] | None = None,
    equal_variances: bool = False,
    draws: int = 9999,
    alpha: float = 0.05,
    seed: int = 0,
) -> GroupDecoding:
    """Test subjects' decoding scores as a group, and bound the share who carry information.

    `results` has one entry for each subject: the result of `decode` or of `searchlight`, or its
    output folder. A dict names the subjects. `table` and `formula` are as in `fit_group`; with a
    table, give a dict, or folders whose paths have the subjects' labels. Prevalence is built from
    the subjects' own permutations.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = [*"ab"] * 12, np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(6, 24, 20))
    >>> results = [gf.decode(data, labels, runs, model="ridge", alpha=1) for data in patterns]
    >>> people = {"participant_id": [*"uvwxyz"], "group": ["patient", "control"] * 3}
    >>> group = gf.decode_group(dict(zip("uvwxyz", results)), people, "group", contrasts="group")
    >>> group.tests[["region", "test", "subjects"]].values.tolist()
    [['whole mask', 'group', 6]]

    Other Parameters
    ----------------
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    sided : 'two' | 'positive' | 'negative' | None, default None
        Which effects a t test looks for. By default positive for the mean alone, and else two.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        subject's noise is learnt from all the regions.
    draws : int, default 9999
        How often one of each subject's own permutations is drawn, to make the group's null.
    alpha : float, default 0.05
        The family-wise error rate of the tests, and of the lower bounds on prevalence.
    seed : int, default 0
        Seed of the draws.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def design_matrix(
    events: Events,
    frame_times: ArrayLike,
    confounds: Confounds = None,
    *,
    censor: Censor = None,
    hrf: str | Response = "spm",
    high_pass: float | None = 128.0,
    drift: Literal["cosine", "polynomial", "none"] = "cosine",
    polynomial_degree: int | None = None,
    condition_column: str | None = None,
    conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
    define: str | Iterable[str] | Mapping[str, Any] | None = (),
    event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    event_key: str | Iterable[str] = (),
    select_events: str | None = None,
    ignore_columns: str | Iterable[str] | None = (),
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    duration_column: str | None = None,
    duration: float | None = None,
    missing_duration: float | None = None,
    allow_overlap: bool = False,
    stopped_early: bool = False,
    amplitude_column: str | None = None,
    modulators: str | Iterable[str] | None = (),
    response_time: str | None = None,
    orthogonalize: bool = False,
    onset_shift: float = 0.0,
    confound_columns: str | Iterable[str] | None = (),
    motion: Literal[0, 6, 12, 24] | None = None,
    tissue: Literal["csf", "white_matter", "global_signal"]
    | Iterable[Literal["csf", "white_matter", "global_signal"]]
    | None = None,
    compcor: int | None = None,
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
    censor_fd: float | None = None,
    censor_dvars: float | None = None,
    censor_before: int = 0,
    censor_after: int = 0,
    censor_non_steady: bool | None = None,
    extra_tables: str | Iterable[str] = (),
) -> Design:
    """The design for volumes sampled at `frame_times` seconds; `.frame` is its DataFrame.

    `events`, `confounds` and `censor` are as in a `Run`. `options` are those of `DesignOptions`,
    such as `hrf` and `motion`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70], "duration": 20, "trial_type": ["face", "house"]})
    >>> gf.design_matrix(events, 2 * np.arange(60), hrf="glover").task_columns
    ('face', 'house')

    Other Parameters
    ----------------
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    amplitude_column : str | None, default None
        The events column that scales each event's response, uncentred, as FSL's third column.
    modulators : str | Iterable[str] | None, default ()
        Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one.
    response_time : str | None, default None
        The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
        term response_time, over all conditions, which lasts as long as each response.
    orthogonalize : bool, default False
        Orthogonalise each modulator against its condition and the modulators before it.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    motion : 0 | 6 | 12 | 24 | None, default None
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
        By default 6 of fMRIPrep's table, unless confound_columns alone chooses.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'] | None, default None
        Mean signals: any of csf, white_matter and global_signal.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor : int | None, default None
        Use up to this many CompCor components, with the cosines that they were computed after.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool | None, default None
        Censor the volumes that are marked as not yet in the steady state.
        By default, unless confound_columns alone chooses.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    """

def encode(
    runs: Run | Iterable[Run],
    features: Any = None,
    mask: Any = None,
    atlas: Any = None,
    *,
    progress: bool | Progress = True,
    columns: str | Iterable[str] = (),
    per: Literal["volume", "event"] | None = None,
    delays: float | Iterable[float] = (),
    groups: Mapping[str, str | Iterable[str]] = {},
    partition: bool = False,
    candidates: int = 12,
    alpha: float | None = None,
    folds: int = 5,
    standardize: bool = True,
    weights: bool = True,
    hrf: str | Response = "spm",
    high_pass: float | None = 128.0,
    drift: Literal["cosine", "polynomial", "none"] = "cosine",
    polynomial_degree: int | None = None,
    condition_column: str | None = None,
    conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
    define: str | Iterable[str] | Mapping[str, Any] | None = (),
    event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    event_key: str | Iterable[str] = (),
    select_events: str | None = None,
    ignore_columns: str | Iterable[str] | None = (),
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    duration_column: str | None = None,
    duration: float | None = None,
    missing_duration: float | None = None,
    allow_overlap: bool = False,
    stopped_early: bool = False,
    onset_shift: float = 0.0,
    confound_columns: str | Iterable[str] | None = (),
    smooth: float | None = None,
    parcels: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    scale: Literal["auto", "percent", "none"] = "auto",
    motion: Literal[0, 6, 12, 24] | None = None,
    tissue: Literal["csf", "white_matter", "global_signal"]
    | Iterable[Literal["csf", "white_matter", "global_signal"]]
    | None = None,
    compcor: int | None = None,
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
    censor_fd: float | None = None,
    censor_dvars: float | None = None,
    censor_before: int = 0,
    censor_after: int = 0,
    censor_non_steady: bool | None = None,
    extra_tables: str | Iterable[str] = (),
) -> EncodingResult:
    """Fit a ridge model of `features` to each voxel, and score it on held-out runs.

    `runs` are two or more `glmfmri.Run` objects. `mask` is as in `fit_glm`, or names a region of
    `atlas`. `features` has a (volumes, features) table for each run: a DataFrame, an array or a
    path. The runs' events may then be None. With `per="event"` the rows are the events', and with
    no tables `columns` names columns of the events. Features are convolved with `hrf`, unless
    `delays` are given in seconds.

    `options` are those of `EncodingOptions`, such as `groups`, and of `glmfmri.Model`, such as
    `high_pass` and `motion`.

    >>> import glmfmri as gf, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> features = [rng.normal(size=(60, 2)) for run in range(3)]
    >>> runs = [gf.Run(rng.normal(100, 1, (60, 20)), None, tr=2) for run in range(3)]
    >>> gf.encode(runs, features, delays=[2, 4, 6]).weights.shape
    (6, 20)

    Other Parameters
    ----------------
    columns : str | Iterable[str], default ()
        The features, by name or pattern: columns of the features tables or, if there are none, of
        the events. A column of words gives a feature for each word.
    per : 'volume' | 'event' | None, default None
        What a row of a features table describes. By default a volume.
    delays : float | Iterable[float], default ()
        Use copies of the features, this many seconds later, in place of convolving them. Each is a
        multiple of the TR; 0 takes the features as they are.
    groups : Mapping[str, str | Iterable[str]], default {}
        For each group with a penalty of its own, its features' names or patterns.
    partition : bool, default False
        Also split R² into what only each group predicts, and what the groups share. The model is
        fitted again without each group.
    candidates : int, default 12
        How many balances between the groups are tried. Each takes as long as a plain fit.
    alpha : float | None, default None
        One penalty for all voxels. By default each voxel's is chosen within the training runs.
    folds : int, default 5
        At most this many folds. With more runs, neighbouring ones are held out together.
    standardize : bool, default True
        Give all features the same variance, so that their units do not decide their penalty.
    weights : bool, default True
        Also estimate a map for each feature. They take 4 bytes for each feature and voxel.
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    smooth : float | None, default None
        Full width at half maximum of spatial smoothing, in mm. None by default.
    parcels : str | Path | Iterable[str | Path], default ()
        A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
        place of its voxels or vertices.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, on which surface data are smoothed,
        clustered and drawn. A study finds it by itself.
    scale : 'auto' | 'percent' | 'none', default 'auto'
        Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
        percent unless the data have no baseline.
    motion : 0 | 6 | 12 | 24 | None, default None
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
        By default 6 of fMRIPrep's table, unless confound_columns alone chooses.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'] | None, default None
        Mean signals: any of csf, white_matter and global_signal.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor : int | None, default None
        Use up to this many CompCor components, with the cosines that they were computed after.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool | None, default None
        Censor the volumes that are marked as not yet in the steady state.
        By default, unless confound_columns alone chooses.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def fit_glm(
    runs: Run | Iterable[Run],
    mask: Any = None,
    hrf: str | Response = "spm",
    high_pass: float | None = 128,
    noise: Literal["auto", "ar1", "ols"] = "auto",
    smooth: float | None = None,
    ridge: Literal["auto"] | float | None = None,
    *,
    ppi: Any = None,
    interaction: Literal["neural", "bold"] | None = None,
    progress: bool | Progress = True,
    drift: Literal["cosine", "polynomial", "none"] = "cosine",
    polynomial_degree: int | None = None,
    condition_column: str | None = None,
    conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
    define: str | Iterable[str] | Mapping[str, Any] | None = (),
    event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    event_key: str | Iterable[str] = (),
    select_events: str | None = None,
    ignore_columns: str | Iterable[str] | None = (),
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    duration_column: str | None = None,
    duration: float | None = None,
    missing_duration: float | None = None,
    allow_overlap: bool = False,
    stopped_early: bool = False,
    amplitude_column: str | None = None,
    modulators: str | Iterable[str] | None = (),
    response_time: str | None = None,
    orthogonalize: bool = False,
    onset_shift: float = 0.0,
    confound_columns: str | Iterable[str] | None = (),
    parcels: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    scale: Literal["auto", "percent", "none"] = "auto",
    motion: Literal[0, 6, 12, 24] | None = None,
    tissue: Literal["csf", "white_matter", "global_signal"]
    | Iterable[Literal["csf", "white_matter", "global_signal"]]
    | None = None,
    compcor: int | None = None,
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
    censor_fd: float | None = None,
    censor_dvars: float | None = None,
    censor_before: int = 0,
    censor_after: int = 0,
    censor_non_steady: bool | None = None,
    extra_tables: str | Iterable[str] = (),
) -> Fit:
    """Fit a GLM to every voxel of one or more `runs`; then call `.contrast("face - house")`.

    `runs` are a `glmfmri.Run` or a list of them, all of one subject. `mask` is a path, an image or
    a boolean array, and is computed if not given. `noise` names the noise model, and `ridge` adds
    estimates with that penalty. `high_pass` is in seconds and `smooth` in mm.
    `hrf="auto"` learns the response, and keeps it in `.response`.
    `glmfmri.Model` describes these and the other `options`. Whatever was decided or left out is
    raised as a `GlmfmriWarning` and kept in `.notices`. So are the checks that need attention,
    which are kept with the others in `.checks`.

    `ppi` is a seed region, as `Regions.of` takes it. The model then has its series, "seed", and
    its interaction with each condition, as in "face:ppi". Those are formed after deconvolution,
    or from the series itself if `interaction` is "bold".

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70, 130], "duration": 20, "trial_type": "tap"})
    >>> series = np.random.default_rng(0).normal(100, 1, (90, 50))
    >>> series[:, 7] += 5 * gf.design_matrix(events, 2 * np.arange(90)).frame["tap"]
    >>> gf.fit_glm(gf.Run(series, events, tr=2)).contrast("tap").peak
    7

    Other Parameters
    ----------------
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    amplitude_column : str | None, default None
        The events column that scales each event's response, uncentred, as FSL's third column.
    modulators : str | Iterable[str] | None, default ()
        Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one.
    response_time : str | None, default None
        The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
        term response_time, over all conditions, which lasts as long as each response.
    orthogonalize : bool, default False
        Orthogonalise each modulator against its condition and the modulators before it.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    noise : 'auto' | 'ar1' | 'ols', default 'auto'
        Noise model. auto gives calibrated p-values; ar1 and ols are for comparison with other
        tools, and give too many false positives on real data.
    smooth : float | None, default None
        Full width at half maximum of spatial smoothing, in mm. None by default.
    parcels : str | Path | Iterable[str | Path], default ()
        A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
        place of its voxels or vertices.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, on which surface data are smoothed,
        clustered and drawn. A study finds it by itself.
    ridge : 'auto' | float | None, default None
        Also give ridge estimates, with this penalty or with auto. t, z and p stay unpenalised.
    scale : 'auto' | 'percent' | 'none', default 'auto'
        Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
        percent unless the data have no baseline.
    motion : 0 | 6 | 12 | 24 | None, default None
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
        By default 6 of fMRIPrep's table, unless confound_columns alone chooses.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'] | None, default None
        Mean signals: any of csf, white_matter and global_signal.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor : int | None, default None
        Use up to this many CompCor components, with the cosines that they were computed after.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool | None, default None
        Censor the volumes that are marked as not yet in the steady state.
        By default, unless confound_columns alone chooses.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def fit_group(
    contrasts_or_maps: Any = None,
    table: Any = None,
    formula: str = "1",
    *,
    method: Literal["ols", "mixed"] = "ols",
    variances: Any = None,
    mask: Any = None,
    map_name: str | None = None,
    progress: bool | Progress = True,
    subjects: str | None = None,
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    within: Mapping[str, str | Iterable[str]]
    | Mapping[str, Sequence[float]]
    | str
    | Sequence[str]
    | None = {},
    cells: str | Iterable[str] = (),
    within_test: Literal["auto", "multivariate", "univariate"] = "auto",
    equal_variances: bool = False,
    min_coverage: float = 0.5,
    blocks: str | None = None,
    in_order: bool = False,
    zeros: Literal["auto", "missing", "data"] = "auto",
    chance: float | None = None,
) -> GroupFit:
    """Model subjects' effects; then call `.contrast("mean")` or `.contrast("patient - control")`.

    `contrasts_or_maps` are a list of contrasts, paths, images or arrays, a dict of those by
    subject, one 4-D image or a (maps, columns) array; or None if the table has a column of paths.
    They can be results of other analyses, such as searchlights, or their output folders; where
    those have several maps, `map_name` chooses one, as in "faces" or "rsa size". With `within`,
    they can also be first-level fits, or each subject's dict of maps by condition.
    `method` is "ols", or "mixed" to weight subjects by their first-level variances too.
    Only the voxels of `mask` are tested; by default, wherever any map has data.

    `table` is a file, a DataFrame or a BIDS dataset's folder, and `formula` names its columns.
    With random terms, as in "group * months + (1 + months | participant_id) + (1 | family)", it is
    a linear mixed model, whose variances are the fit's `.components`.
    `variances` are for mixed effects, where they are not found beside the maps. `GroupModel`
    describes the other `options`. Whatever was decided or left out is raised as a `GlmfmriWarning`
    and kept in `.notices`, which also says how each column was taken.

    >>> import glmfmri as gf, numpy as np
    >>> people = {"participant_id": [*"abcdef"], "group": ["patient", "control"] * 3}
    >>> maps = dict(zip("abcdef", np.random.default_rng(0).normal(size=(6, 100))))
    >>> gf.fit_group(maps, people, "group").contrast("patient - control").z.shape
    (100,)

    Other Parameters
    ----------------
    formula : str, default '1'
        Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone.
        Random terms make it a mixed model: 'group * months + (1 + months | participant_id)'.
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the table: COLUMN=CODE for each, as in age=-999.
    within : Mapping[str, str | Iterable[str]] | Mapping[str, Sequence[float]] | str | Sequence[str] | None, default {}
        Within-subject factors over first-level conditions, each with its levels, as in
        'load=low,high'. They are crossed with each other and with the formula.
    cells : str | Iterable[str], default ()
        The first-level name of each cell of within, with the last factor changing fastest; or one
        pattern such as '{load}_{side}'. By default the cell's levels, in the order of the factors.
    within_test : 'auto' | 'multivariate' | 'univariate', default 'auto'
        The F test of several differences within subjects. univariate has the Greenhouse-Geisser
        correction. auto is multivariate, unless the subjects are too few for that.
    method : 'ols' | 'mixed', default 'ols'
        ols tests the subjects' effects. mixed also weights each by its first-level variance.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        map's noise is learnt from all its voxels or regions.
    min_coverage : float, default 0.5
        The share of subjects, in each group compared, who must have data for a voxel's test.
    blocks : str | None, default None
        A column of the table, such as site. Subjects are permuted only within its levels.
    in_order : bool, default False
        Vouch that the table's rows are in the order of the maps, where no label joins them.
    zeros : 'auto' | 'missing' | 'data', default 'auto'
        What an exact 0 in a map means. auto takes it for outside the brain, except in glmfmri's
        own maps and in maps of few values around 0, such as accuracy minus chance.
    chance : float | None, default None
        Subtracted from every map, for accuracy maps from other tools.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def fit_ppi(
    runs: Run | Iterable[Run],
    regions: Any = None,
    contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
    *,
    mask: Any = None,
    atlas: Any = None,
    progress: bool | Progress = True,
    seeds: str | Iterable[str] = (),
    interaction: Literal["neural", "bold"] = "neural",
    hrf: str | Response = "spm",
    high_pass: float | None = 128.0,
    drift: Literal["cosine", "polynomial", "none"] = "cosine",
    polynomial_degree: int | None = None,
    condition_column: str | None = None,
    conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
    define: str | Iterable[str] | Mapping[str, Any] | None = (),
    event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    event_key: str | Iterable[str] = (),
    select_events: str | None = None,
    ignore_columns: str | Iterable[str] | None = (),
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    duration_column: str | None = None,
    duration: float | None = None,
    missing_duration: float | None = None,
    allow_overlap: bool = False,
    stopped_early: bool = False,
    amplitude_column: str | None = None,
    modulators: str | Iterable[str] | None = (),
    response_time: str | None = None,
    orthogonalize: bool = False,
    onset_shift: float = 0.0,
    confound_columns: str | Iterable[str] | None = (),
    noise: Literal["auto", "ar1", "ols"] = "auto",
    smooth: float | None = None,
    parcels: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    scale: Literal["auto", "percent", "none"] = "auto",
    motion: Literal[0, 6, 12, 24] | None = None,
    tissue: Literal["csf", "white_matter", "global_signal"]
    | Iterable[Literal["csf", "white_matter", "global_signal"]]
    | None = None,
    compcor: int | None = None,
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
    censor_fd: float | None = None,
    censor_dvars: float | None = None,
    censor_before: int = 0,
    censor_after: int = 0,
    censor_non_steady: bool | None = None,
    extra_tables: str | Iterable[str] = (),
) -> Ppi:
    """Fit the PPI of many seeds in one call; then call `.matrix()`, or `.contrast(seed=...)`.

    `runs` and `mask` are as in `fit_glm`, and each seed's result is that of `fit_glm(ppi=seed)`.
    `regions` is anything that `Regions.of` takes. For data in parcels they are by default all of
    those, and every one is a seed. `atlas` has the region that `mask` may name, and without
    `regions` its own are the regions. `contrasts` are of conditions, as in "faces=face - house"; by
    default each condition. `options` are `seeds`, `interaction` and those of `glmfmri.Model`.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(10, 200, 40), "duration": 20, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (110, 6))
    >>> len(gf.fit_ppi(gf.Run(bold, events, tr=2), np.arange(1, 7), "face").pairs)
    30

    Other Parameters
    ----------------
    seeds : str | Iterable[str], default ()
        The regions that get maps, by name or pattern. By default the masks and spheres; or if there
        are none, the atlas's regions, provided that they are at most 20. With more parcels than
        that, a PPI is fitted between all pairs and has no maps.
    interaction : 'neural' | 'bold', default 'neural'
        For PPI: neural forms the interaction after deconvolution, and bold without one.
    hrf : str | Response, default 'spm'
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    amplitude_column : str | None, default None
        The events column that scales each event's response, uncentred, as FSL's third column.
    modulators : str | Iterable[str] | None, default ()
        Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one.
    response_time : str | None, default None
        The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
        term response_time, over all conditions, which lasts as long as each response.
    orthogonalize : bool, default False
        Orthogonalise each modulator against its condition and the modulators before it.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    noise : 'auto' | 'ar1' | 'ols', default 'auto'
        Noise model. auto gives calibrated p-values; ar1 and ols are for comparison with other
        tools, and give too many false positives on real data.
    smooth : float | None, default None
        Full width at half maximum of spatial smoothing, in mm. None by default.
    parcels : str | Path | Iterable[str | Path], default ()
        A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
        place of its voxels or vertices.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, on which surface data are smoothed,
        clustered and drawn. A study finds it by itself.
    scale : 'auto' | 'percent' | 'none', default 'auto'
        Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
        percent unless the data have no baseline.
    motion : 0 | 6 | 12 | 24 | None, default None
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
        By default 6 of fMRIPrep's table, unless confound_columns alone chooses.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'] | None, default None
        Mean signals: any of csf, white_matter and global_signal.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor : int | None, default None
        Use up to this many CompCor components, with the cosines that they were computed after.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool | None, default None
        Censor the volumes that are marked as not yet in the steady state.
        By default, unless confound_columns alone chooses.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def fit_trials(
    runs: Run | Iterable[Run],
    mask: Any = None,
    method: Literal["ridge", "lsa", "lss"] | None = None,
    per: Literal["trial", "run"] = "trial",
    trials: str | Iterable[str] = (),
    *,
    denoise: Literal["auto", "none"] = "none",
    progress: bool | Progress = True,
    lags: float | Iterable[float] = (),
    hrf: str | Response | None = None,
    high_pass: float | None = 128.0,
    drift: Literal["cosine", "polynomial", "none"] = "cosine",
    polynomial_degree: int | None = None,
    condition_column: str | None = None,
    conditions: str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None = (),
    define: str | Iterable[str] | Mapping[str, Any] | None = (),
    event_tables: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    event_key: str | Iterable[str] = (),
    select_events: str | None = None,
    ignore_columns: str | Iterable[str] | None = (),
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    duration_column: str | None = None,
    duration: float | None = None,
    missing_duration: float | None = None,
    allow_overlap: bool = False,
    stopped_early: bool = False,
    onset_shift: float = 0.0,
    confound_columns: str | Iterable[str] | None = (),
    noise: Literal["auto", "ar1", "ols"] = "auto",
    smooth: float | None = None,
    parcels: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    scale: Literal["auto", "percent", "none"] = "auto",
    motion: Literal[0, 6, 12, 24] | None = None,
    tissue: Literal["csf", "white_matter", "global_signal"]
    | Iterable[Literal["csf", "white_matter", "global_signal"]]
    | None = None,
    compcor: int | None = None,
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined",
    censor_fd: float | None = None,
    censor_dvars: float | None = None,
    censor_before: int = 0,
    censor_after: int = 0,
    censor_non_steady: bool | None = None,
    extra_tables: str | Iterable[str] = (),
) -> Patterns:
    """Estimate the response to each trial or, with `per="run"`, to each condition in each run.

    `method` is "ridge" (the default per trial), "lsa" (the default per run) or "lss". `trials`
    names the conditions whose events are trials; the others stay in the model as conditions.
    `runs`, `mask` and the options of the model are as in `fit_glm`.

    Ridge learns the response unless `hrf` is given; the other methods do so with `hrf="auto"`.
    `denoise="auto"` removes the noise that voxels share. That can move a response into other
    voxels, so analyses of where information lies warn of it.

    With `lags`, in seconds from each onset, no response is fitted. A trial has a row for each lag,
    which holds the series at that time less its confounds and drift, and the table has `lag`.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(4, 100, 12), "duration": 1, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (60, 20))  # volumes by voxels
    >>> gf.fit_trials(gf.Run(bold, events, tr=2), method="lsa").data.shape
    (8, 20)

    Other Parameters
    ----------------
    method : 'ridge' | 'lsa' | 'lss' | None, default None
        ridge shrinks trials towards their run's common response; lsa fits all in one model; lss
        fits each against the rest. By default ridge per trial, and lsa per run.
    per : 'trial' | 'run', default 'trial'
        One estimate for each trial, or one for each condition in each run.
    trials : str | Iterable[str], default ()
        The conditions (names or patterns) whose events are trials; by default all. The others,
        such as cues, stay in the model as conditions.
    denoise : 'auto' | 'none', default 'none'
        auto removes noise that voxels share; the data choose how many components, possibly none.
        It can move a response into other voxels, so analyses of where information lies warn of it.
    lags : float | Iterable[float], default ()
        Seconds from each onset, such as 0 2 4 6. Each trial then has a pattern at each: the series
        itself, cleaned of confounds and drift, with no response assumed.
    hrf : str | Response | None, default None
        Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
        optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
        auto, which learns the subject's latency and shape, and each voxel's latency.
        By default auto for the method ridge, and spm for the others.
    high_pass : float | None, default 128.0
        Cutoff period of the cosine drift terms, in seconds; 0 for none.
    drift : 'cosine' | 'polynomial' | 'none', default 'cosine'
        The kind of drift terms.
    polynomial_degree : int | None, default None
        Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run.
    condition_column : str | None, default None
        The events column that names the conditions, if it is not trial_type.
    conditions : str | Iterable[str] | Mapping[str, Any] | int | Iterable[int] | None, default ()
        Model only these conditions (names or patterns); other events join the baseline.
    define : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
        'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too.
    event_tables : str | Path | Iterable[str | Path], default ()
        Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
        events. A run takes the files that its entities name, and of those its own rows.
    event_key : str | Iterable[str], default ()
        The columns by which event_tables join the events, such as trial. By default, by row.
    select_events : str | None, default None
        Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
        curly brackets is that label in the BOLD file's name.
    ignore_columns : str | Iterable[str] | None, default ()
        Events columns to read as if they were not there.
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0.
    duration_column : str | None, default None
        The events column to use as durations, such as response_time.
    duration : float | None, default None
        One duration for all events, in seconds, in place of the table's; 0 makes impulses.
    missing_duration : float | None, default None
        The duration of the events that have none, in seconds; 0 makes them impulses.
    allow_overlap : bool, default False
        Vouch that events of one condition really overlap for long, so that their responses add.
    stopped_early : bool, default False
        Vouch that scans stopped before their events did. What was acquired is then fitted.
    onset_shift : float, default 0.0
        Seconds added to every onset; negative moves the events earlier.
    confound_columns : str | Iterable[str] | None, default ()
        The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
        fMRIPrep's table, the six motion parameters.
    noise : 'auto' | 'ar1' | 'ols', default 'auto'
        Noise model. auto gives calibrated p-values; ar1 and ols are for comparison with other
        tools, and give too many false positives on real data.
    smooth : float | None, default None
        Full width at half maximum of spatial smoothing, in mm. None by default.
    parcels : str | Path | Iterable[str | Path], default ()
        A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
        place of its voxels or vertices.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, on which surface data are smoothed,
        clustered and drawn. A study finds it by itself.
    scale : 'auto' | 'percent' | 'none', default 'auto'
        Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
        percent unless the data have no baseline.
    motion : 0 | 6 | 12 | 24 | None, default None
        Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0.
        By default 6 of fMRIPrep's table, unless confound_columns alone chooses.
    tissue : 'csf' | 'white_matter' | 'global_signal' | Iterable['csf' | 'white_matter' | 'global_signal'] | None, default None
        Mean signals: any of csf, white_matter and global_signal.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor : int | None, default None
        Use up to this many CompCor components, with the cosines that they were computed after.
        By default none of fMRIPrep's table. Other tables are used whole.
    compcor_mask : 'combined' | 'separate' | 'temporal', default 'combined'
        CompCor from CSF and white matter combined, from each of them, or temporal CompCor.
    censor_fd : float | None, default None
        Censor volumes whose framewise displacement is above this, in mm.
    censor_dvars : float | None, default None
        Censor volumes whose standardised DVARS is above this.
    censor_before : int, default 0
        Also censor this many volumes before each that censor_fd or censor_dvars takes.
    censor_after : int, default 0
        Also censor this many volumes after each that censor_fd or censor_dvars takes.
    censor_non_steady : bool | None, default None
        Censor the volumes that are marked as not yet in the steady state.
        By default, unless confound_columns alone chooses.
    extra_tables : str | Iterable[str], default ()
        Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
        They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def item_similarity(
    patterns: Any,
    regions: Any = None,
    mask: Any = None,
    table: Any = None,
    atlas: Any = None,
    *,
    progress: bool | Progress = True,
    item: str = "item",
    first: str | None = None,
    second: str | None = None,
    split: str | None = None,
    match: str | Iterable[str] = ("trial_type",),
) -> ItemSimilarity:
    """How much more an item's patterns in two phases resemble each other than other items'.

    `patterns` are from `fit_trials`, or are their folder. Other patterns need a `table`, with the
    column run. `regions`, `mask` and `atlas` are as in `rsa`. The options name the column of the
    `item`, the rows of the `first` and the `second` phase, and any column to `split` the items by.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> words = np.append(range(30), rng.permutation(30))
    >>> trials = pd.DataFrame({"word": words, "run": np.repeat([1, 2], 30)})
    >>> patterns = rng.normal(size=(30, 500))[words] + rng.normal(size=(60, 500))
    >>> result = gf.item_similarity(patterns, table=trials, item="word", first="run=1")
    >>> result.similarity["effect"].round(1).tolist()
    [0.5]

    Other Parameters
    ----------------
    item : str, default 'item'
        The column that names each trial's item, alike in both phases.
    first : str | None, default None
        The trials of the first phase, as in task=study or run=1,2. It must be given.
    second : str | None, default None
        Those of the second phase, which lie in other runs. By default, all the rest.
    split : str | None, default None
        A column of either phase, such as whether the item was remembered. Each of its levels gets a
        result, and so does each difference of two.
    match : str | Iterable[str], default ('trial_type',)
        The columns, or none, in which the different items must agree with the item itself, so that
        a category's pattern does not pass for an item's.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def items_group(
    *,
    progress: bool | Progress = True,
    subjects: str | None = None,
    contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
    sided: Literal["two", "positive", "negative"] = "two",
    equal_variances: bool = False,
) -> ItemTests:
    """Test subjects' item similarity as a group. The result's `tests` are as `region_tests` gives.

    `results` are those of `item_similarity`, or its output folders, in a list or in a dict by
    subject. `table` and `formula` are as in `fit_group`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> trials = pd.DataFrame({"item": [*range(30), *rng.permutation(30)]})
    >>> trials["run"] = np.repeat([1, 2], 30)
    >>> patterns = rng.normal(size=(6, 60, 20))
    >>> results = [gf.item_similarity(data, table=trials, first="run=1") for data in patterns]
    >>> gf.items_group(results).tests[["contrast", "subjects"]].values.tolist()
    [['item similarity', 6]]

    Other Parameters
    ----------------
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for. Items can also grow less like themselves.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        subject's noise is learnt from all the regions.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def load(folder: Folder, analysis: str | None = None, **entities: str | int | None) -> Any:
    """Give back a saved result, as the object that made it.

    `folder` is the output folder of a command, of a study or of a result's `save`, or any one file
    of the result. Where it holds several results, choose by `analysis`, which ends the name of a
    result's glmfmri-*.json, and by BIDS `entities` such as `subject`, `session`, `task` or `hemi`.
    The table of quality beside a study's group results comes only if `analysis` asks for it.
    A fit, a group model and connectivity come back as their saved contrasts: call `.contrast`.
    Maps come back with the float32 precision of their files. If an input has changed since, a
    warning says so.

    For example, `load("out", "encode", subject="01").plot()` draws a subject's encoding model.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(voxel_size=12, volumes=60, artefacts=False)
    >>> fit = gf.fit_glm(gf.Run(run.image(), run.events), noise="ols")
    >>> gf.load(fit.save("fit", report=False)).contrast("face").kind
    't'
    """

def load_contrast(path: Folder, name: str | None = None, **entities: str | int | None) -> Contrast:
    """A contrast that glmfmri saved, to the float32 precision of its maps.

    `path` is any one of its maps, or an output folder. In a folder with several contrasts, choose
    by `name` (the contrast's name, or its label in file names) and by BIDS `entities`, such as
    `subject="01"`, `session`, `task` or `hemi`. None asks for files that lack the entity.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(voxel_size=12, volumes=60, artefacts=False)
    >>> fit = gf.fit_glm(gf.Run(run.image(), run.events), noise="ols")
    >>> folder = fit.contrast("face - house").save("faces", report=False)
    >>> gf.load_contrast(folder).expression
    'face - house'
    """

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

def read_model_file(path: str | os.PathLike[str]) -> StudyModel:
    """Read and check the model file at `path`. Paths in it count from the file's own folder.

    >>> import glmfmri as gf, pathlib
    >>> _ = pathlib.Path("model.toml").write_text("model.smooth = 6")
    >>> gf.read_model_file("model.toml").model.smooth
    6.0
    """

def region_table(
    contrasts_or_maps: Any,
    regions: Any = None,
    contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
    *,
    atlas: Any = None,
    mask: Any = None,
    mesh: MeshFiles = (),
    zeros: Literal["auto", "missing", "data"] = "auto",
    progress: bool | Progress = True,
) -> pd.DataFrame:
    """The mean effect of each map in each region, as a row for each.

    `contrasts_or_maps` are as in `fit_group`, or just one. A result or its folder gives all its
    maps. They may be fits from `fit_glm`, whose `contrasts` are measured, by default each
    condition; only those can have regions defined by function, and their runs are read again if
    they were smoothed. Contrasts, and a saved or loaded fit's maps, are averaged as they are, with
    a warning if they were smoothed.
    `regions` are `Regions`, an atlas, a mask, a sphere's x, y, z and radius in mm, or a dict of
    masks and spheres by name. A sphere on a surface needs its `mesh`. Only the voxels of `mask`
    are used. `atlas` has the region that `mask` may name; without `regions`, its own are measured.

    The columns are participant_id, contrast, row (of an F contrast), region, voxels (those with a
    value), effect and map, and any session, task or run in the files' names. Where contrasts
    differ in their units, as a fit's and connectivity's do, a column gives each `unit`. NaN is left
    out of a mean, and so is 0 in another program's map unless `zeros` is "data".

    Subjects' `Patterns` or their folders give a row for each usable trial and region, with the
    column `trial` and those of the events, which the formula of `region_tests` can name.

    >>> import glmfmri as gf, numpy as np
    >>> maps = {"sub-01": np.array([1.0, 3, 8]), "sub-02": np.array([2.0, 4, 9])}
    >>> gf.region_table(maps, {"front": np.array([True, True, False])})["effect"].tolist()
    [2.0, 3.0]

    Other Parameters
    ----------------
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def region_tests(
    values: pd.DataFrame,
    table: Any = None,
    formula: str = "1",
    *,
    progress: bool | Progress = True,
    subjects: str | None = None,
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    within: Mapping[str, str | Iterable[str]]
    | Mapping[str, Sequence[float]]
    | str
    | Sequence[str]
    | float
    | None = {},
    cells: str | Iterable[str] = (),
    within_test: Literal["auto", "multivariate", "univariate"] = "auto",
    method: Literal["ols", "mixed"] = "ols",
    equal_variances: bool = False,
    min_coverage: float = 0.5,
    blocks: str | None = None,
    in_order: bool = False,
    chance: float | None = None,
    sided: Literal["two", "positive", "negative"] = "two",
    beyond: float | None = None,
    within_size: float | None = None,
    across_contrasts: bool = False,
    permutations: int = 0,
    seed: int = 0,
    contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
) -> pd.DataFrame:
    """Test the `values` from `region_table` as a group, with a row for each test and region.

    `table`, `formula` and the `options` of the model are those of `fit_group`. The others are
    `contrasts` (by default the mean and every term), `sided`, `across_contrasts`, `permutations`
    and `seed`. `p_fwe` and `p_fdr` are corrected across the regions of each test. `beyond=0.1`
    tests that an effect exceeds that size, and `within=0.1` that it lies within ±0.1.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(1, 1, (12, 100))
    >>> values = gf.region_table(maps, {"front": np.arange(100) < 40})
    >>> tests = gf.region_tests(values, sided="positive")
    >>> tests[["test", "region", "subjects"]].values.tolist()
    [['mean', 'front', 12]]

    Other Parameters
    ----------------
    formula : str, default '1'
        Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone.
        Random terms make it a mixed model: 'group * months + (1 + months | participant_id)'.
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the table: COLUMN=CODE for each, as in age=-999.
    within : Mapping[str, str | Iterable[str]] | Mapping[str, Sequence[float]] | str | Sequence[str] | float | None, default {}
        Within-subject factors over first-level conditions, each with its levels, as in
        'load=low,high'. They are crossed with each other and with the formula.
    cells : str | Iterable[str], default ()
        The first-level name of each cell of within, with the last factor changing fastest; or one
        pattern such as '{load}_{side}'. By default the cell's levels, in the order of the factors.
    within_test : 'auto' | 'multivariate' | 'univariate', default 'auto'
        The F test of several differences within subjects. univariate has the Greenhouse-Geisser
        correction. auto is multivariate, unless the subjects are too few for that.
    method : 'ols' | 'mixed', default 'ols'
        ols tests the subjects' effects. mixed also weights each by its first-level variance.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        map's noise is learnt from all its voxels or regions.
    min_coverage : float, default 0.5
        The share of subjects, in each group compared, who must have data for a voxel's test.
    blocks : str | None, default None
        A column of the table, such as site. Subjects are permuted only within its levels.
    in_order : bool, default False
        Vouch that the table's rows are in the order of the maps, where no label joins them.
    chance : float | None, default None
        Subtracted from every map, for accuracy maps from other tools.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for: two for both signs, positive or negative.
    beyond : float | None, default None
        Test that an effect exceeds this size, in the effects' unit, not just that it is not 0.
    within_size : float | None, default None
        Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
        may be written as within, wherever that does not name within-subject factors.
    across_contrasts : bool, default False
        Correct all contrasts together, so that the error rate holds over them all.
    permutations : int, default 0
        Permutations for family-wise p-values, which then threshold the map; 5000 is usual.
    seed : int, default 0
        Seed of the random permutations.
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def reliability(
    maps: Any = None,
    table: Any = None,
    mask: Any = None,
    regions: Any = None,
    map_name: str | None = None,
    atlas: Any = None,
    *,
    progress: bool | Progress = True,
    across: str = "session",
    kind: Literal["consistency", "agreement"] = "consistency",
    subjects: str | None = None,
    zeros: Literal["auto", "missing", "data"] = "auto",
) -> Reliability:
    """Measure how well responses keep subjects apart across sessions or runs, by their ICC.

    `maps`, `table`, `mask` and `map_name` are as in `fit_group`. The table has participant_id and
    session, unless the maps' names do. Subjects may lack sessions. With `regions`, the maps are
    averaged in those first. `atlas` has the region that `mask` may name, and without `regions` its
    own are the regions. `maps` may also be a table from `region_table`.

    >>> import glmfmri as gf, numpy as np
    >>> table = {"participant_id": [*"aabbccd"], "session": [1, 2, 1, 2, 1, 2, 1]}
    >>> maps = np.random.default_rng(0).normal(size=(7, 100))
    >>> gf.reliability(maps, table, kind="agreement").icc.shape
    (100,)

    Other Parameters
    ----------------
    across : str, default 'session'
        What tells a subject's repeats apart: session, run, or another column of the table.
    kind : 'consistency' | 'agreement', default 'consistency'
        consistency, ICC(3,1), forgives a shift of all subjects between sessions. agreement,
        ICC(2,1), counts it as error.
    subjects : str | None, default None
        Use only the maps whose row meets this query, as in "group == 'control'".
    zeros : 'auto' | 'missing' | 'data', default 'auto'
        What an exact 0 in a map means, as in a group model.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def report_figures(folder: Folder, subject: str | None = None) -> dict[str, Figure]:
    """The figures of the page of an output `folder`, by names such as "Run 1/design".

    In a study's folder they are the group's, unless a `subject` is given.

    >>> import glmfmri as gf, numpy as np
    >>> values = gf.region_table(np.arange(12.0).reshape(4, 3), {"all": np.ones(3, bool)})
    >>> figures = gf.report_figures(gf.save_regions(values, "regions", report=False))
    >>> next(iter(figures.values())).savefig("first.svg")
    """

def rsa(
    patterns: Any,
    models: Any = None,
    *,
    regions: Any = None,
    atlas: Any = None,
    mask: Any = None,
    table: Any = None,
    residuals: Any = None,
    progress: bool | Progress = True,
    target: str = "trial_type",
    conditions: str | Iterable[str] = (),
    distance: Literal["crossnobis", "correlation"] = "crossnobis",
    noise: Literal["full", "diagonal", "none"] | None = None,
    compare: Literal["spearman", "rho-a", "whitened-cosine", "regression"] = "spearman",
    searchlight: float | None = None,
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
) -> RsaResult:
    """The distances between conditions' patterns, and how well `models` account for them.

    `patterns` come from `fit_trials`, or are the output folder of `glmfmri betas`. Either way the
    runs are read again, for the residuals. Other patterns, as an array or images, need a `table`
    with the columns run and trial_type, and `residuals` (volumes, voxels) or `noise="none"`.

    `models` maps each name to a DataFrame or file of dissimilarities, labelled with the conditions,
    or to a column of the table. `options` are those of `RsaSettings`, such as `distance`, `compare`
    and `searchlight`.

    Only the voxels of `mask` are used. Each of `regions`, which is anything that `Regions.of`
    takes, is analysed. `atlas` has the region that `mask` may name; without `regions`, its own are
    analysed.

    >>> import numpy as np, pandas as pd
    >>> trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    >>> patterns = np.random.default_rng(0).normal(size=(12, 20))
    >>> rsa(patterns, table=trials, noise="none").rdm.shape
    (4, 4)

    Other Parameters
    ----------------
    target : str, default 'trial_type'
        The column of the patterns' table that names the conditions.
    conditions : str | Iterable[str], default ()
        Use only these conditions, by name or pattern.
    distance : 'crossnobis' | 'correlation', default 'crossnobis'
        crossnobis is the cross-validated Mahalanobis distance, which is 0 on average if two
        conditions do not differ. correlation is 1 minus the correlation across runs.
    noise : 'full' | 'diagonal' | 'none' | None, default None
        How much of the residuals' covariance weighs the voxels. By default full for crossnobis,
        and none for correlation.
    compare : 'spearman' | 'rho-a' | 'whitened-cosine' | 'regression', default 'spearman'
        How distances are compared with models. rho-a is a rank correlation that does not favour
        models with ties; regression fits all models together, with an intercept.
    searchlight : float | None, default None
        Also analyse the sphere of this radius in mm around every voxel.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surfaces for a searchlight, if the patterns do not know theirs.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def rsa_group(
    *,
    progress: bool | Progress = True,
    subjects: str | None = None,
    contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
    sided: Literal["two", "positive", "negative"] | None = None,
    equal_variances: bool = False,
    permutations: int = 4999,
    seed: int = 0,
) -> GroupRsa:
    """Test subjects' distances and models' scores as a group, with noise ceilings.

    `results` are those of `rsa`, or its output folders, in a list or in a dict by subject.
    Conditions, regions and models are joined by name. `table` and `formula` are as in `fit_group`;
    with a table, give a dict, or folders whose paths have the subjects' labels.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    >>> patterns = np.random.default_rng(0).normal(size=(6, 12, 20))
    >>> results = [gf.rsa(data, table=trials, noise="none") for data in patterns]
    >>> people = {"participant_id": [*"uvwxyz"], "group": ["patient", "control"] * 3}
    >>> group = gf.rsa_group(dict(zip("uvwxyz", results)), people, "group", contrasts="group")
    >>> group.tests[["model", "test", "subjects"]].values.tolist()
    [['distance', 'group', 6]]

    Other Parameters
    ----------------
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    sided : 'two' | 'positive' | 'negative' | None, default None
        Which effects a t test looks for. By default positive for the mean alone, and else two.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        subject's noise is learnt from all the regions.
    permutations : int, default 4999
        How many sign flips or permutations of the subjects make the null distribution.
    seed : int, default 0
        Seed of the permutations.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

@overload
def run_study(
    bids_dir: _PathLike,
    out: _PathLike,
    model: ModelLike = None,
    *,
    level: Literal["participant"] = "participant",
    derivatives: _PathLike | None = None,
    participants: str | Iterable[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    allow_drop: bool = False,
    report: bool = True,
    progress: bool | Progress = True,
) -> StudyResult:
    """Write every subject's maps to `out`, or with `level="group"` test those together.

    The level "quality" writes just the overview of the runs, which the group level starts with.
    `bids_dir` is the dataset, and `derivatives` its preprocessed data if they lie elsewhere.
    `participants` are the labels of the subjects to use, by default all.
    `model` is a TOML or stats model file, or a dict. What is already there and up to date is
    skipped, and what is displaced is set aside. A run that would drop whole steps or runs from a
    finished subject is refused, unless `allow_drop` confirms it.

    `jobs` subjects run at once; `scheduler`, a Dask address, cluster or client, runs them there
    instead. A subject that fails does not stop the rest: it is in the result's `.failed`, and
    raises a warning as each notice does. With `report`, the HTML pages are drawn too.

    >>> import glmfmri as gf
    >>> from glmfmri.datasets import simulate_study, write_bids
    >>> _ = write_bids(simulate_study(subjects=1, runs=1, volumes=40, voxel_size=12), "bids")
    >>> gf.run_study("bids", "out", {"contrasts": {"faces": "face - house"}}, report=False).tally
    '1 done'

    Other Parameters
    ----------------
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

@overload
def run_study(
    bids_dir: _PathLike,
    out: _PathLike,
    model: ModelLike = None,
    *,
    level: Literal["quality", "group"],
    derivatives: _PathLike | None = None,
    participants: str | Iterable[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    allow_drop: bool = False,
    report: bool = True,
    progress: bool | Progress = True,
) -> StudyGroup:
    """Write every subject's maps to `out`, or with `level="group"` test those together.

    The level "quality" writes just the overview of the runs, which the group level starts with.
    `bids_dir` is the dataset, and `derivatives` its preprocessed data if they lie elsewhere.
    `participants` are the labels of the subjects to use, by default all.
    `model` is a TOML or stats model file, or a dict. What is already there and up to date is
    skipped, and what is displaced is set aside. A run that would drop whole steps or runs from a
    finished subject is refused, unless `allow_drop` confirms it.

    `jobs` subjects run at once; `scheduler`, a Dask address, cluster or client, runs them there
    instead. A subject that fails does not stop the rest: it is in the result's `.failed`, and
    raises a warning as each notice does. With `report`, the HTML pages are drawn too.

    >>> import glmfmri as gf
    >>> from glmfmri.datasets import simulate_study, write_bids
    >>> _ = write_bids(simulate_study(subjects=1, runs=1, volumes=40, voxel_size=12), "bids")
    >>> gf.run_study("bids", "out", {"contrasts": {"faces": "face - house"}}, report=False).tally
    '1 done'

    Other Parameters
    ----------------
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def sample_size(
    effect: Any,
    table: Any = None,
    column: str | None = None,
    *,
    test: Literal["mean", "groups", "correlation"] | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    sided: Literal["two", "positive", "negative"] = "two",
) -> SampleSize:
    """How many subjects give a `test` this `power` at the level `alpha`, `sided` as it will be.

    `test` is mean (the default, also for a paired difference), groups for two equal groups, or
    correlation. `effect` is Cohen's d, or for a correlation Pearson's r. Or it is a pilot: the
    subjects' values in a region, a pair of such lists for groups or a correlation, or one region's
    and contrast's rows of `region_table`. With those rows, a `column` of the subjects' `table`
    gives the two groups, of which the second is compared with the first, or the covariate.

    The region must have been chosen without the pilot's data, and a warning says so.

    >>> import glmfmri as gf
    >>> int(gf.sample_size(0.5, power=0.8))
    34
    """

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

def save_regions(
    values: pd.DataFrame,
    folder: Folder,
    table: Any = None,
    *,
    report: bool = True,
    progress: bool | Progress = True,
    formula: str = "1",
    subjects: str | None = None,
    missing_values: str | Iterable[str] | Mapping[str, Any] | None = (),
    within: Mapping[str, str | Iterable[str]]
    | Mapping[str, Sequence[float]]
    | str
    | Sequence[str]
    | float
    | None = {},
    cells: str | Iterable[str] = (),
    within_test: Literal["auto", "multivariate", "univariate"] = "auto",
    method: Literal["ols", "mixed"] = "ols",
    equal_variances: bool = False,
    min_coverage: float = 0.5,
    blocks: str | None = None,
    in_order: bool = False,
    chance: float | None = None,
    sided: Literal["two", "positive", "negative"] = "two",
    beyond: float | None = None,
    within_size: float | None = None,
    across_contrasts: bool = False,
    permutations: int = 0,
    seed: int = 0,
    contrasts: str | Iterable[str] | Mapping[str, str | Sequence[str]] | None = (),
) -> Path:
    """Write the files and the `report` that `glmfmri regions` would, and return the `folder`.

    `values` are as `region_table` returned them. They are tested as by `region_tests`, whose
    `table` and `options` these are.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(1, 1, (12, 100))
    >>> values = gf.region_table(maps, {"front": np.arange(100) < 40})
    >>> (gf.save_regions(values, "regions", report=False) / "desc-tests_regions.tsv").exists()
    True

    Other Parameters
    ----------------
    formula : str, default '1'
        Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone.
        Random terms make it a mixed model: 'group * months + (1 + months | participant_id)'.
    subjects : str | None, default None
        Use only the subjects whose row meets this query, as in "age >= 18 and site != 'b'".
    missing_values : str | Iterable[str] | Mapping[str, Any] | None, default ()
        Codes that stand for a missing value in the table: COLUMN=CODE for each, as in age=-999.
    within : Mapping[str, str | Iterable[str]] | Mapping[str, Sequence[float]] | str | Sequence[str] | float | None, default {}
        Within-subject factors over first-level conditions, each with its levels, as in
        'load=low,high'. They are crossed with each other and with the formula.
    cells : str | Iterable[str], default ()
        The first-level name of each cell of within, with the last factor changing fastest; or one
        pattern such as '{load}_{side}'. By default the cell's levels, in the order of the factors.
    within_test : 'auto' | 'multivariate' | 'univariate', default 'auto'
        The F test of several differences within subjects. univariate has the Greenhouse-Geisser
        correction. auto is multivariate, unless the subjects are too few for that.
    method : 'ols' | 'mixed', default 'ols'
        ols tests the subjects' effects. mixed also weights each by its first-level variance.
    equal_variances : bool, default False
        Assume that all subjects are as noisy as each other, as Student's t does. By default each
        map's noise is learnt from all its voxels or regions.
    min_coverage : float, default 0.5
        The share of subjects, in each group compared, who must have data for a voxel's test.
    blocks : str | None, default None
        A column of the table, such as site. Subjects are permuted only within its levels.
    in_order : bool, default False
        Vouch that the table's rows are in the order of the maps, where no label joins them.
    chance : float | None, default None
        Subtracted from every map, for accuracy maps from other tools.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for: two for both signs, positive or negative.
    beyond : float | None, default None
        Test that an effect exceeds this size, in the effects' unit, not just that it is not 0.
    within_size : float | None, default None
        Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
        may be written as within, wherever that does not name within-subject factors.
    across_contrasts : bool, default False
        Correct all contrasts together, so that the error rate holds over them all.
    permutations : int, default 0
        Permutations for family-wise p-values, which then threshold the map; 5000 is usual.
    seed : int, default 0
        Seed of the random permutations.
    contrasts : str | Iterable[str] | Mapping[str, str | Sequence[str]] | None, default ()
        Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def searchlight(
    data: Any,
    labels: Any = None,
    groups: str | Iterable[Any] | None = None,
    *,
    radius: float = 9.0,
    table: Any = None,
    mask: Any = None,
    atlas: Any = None,
    cv: Any = None,
    progress: bool | Progress = True,
    target: str = "trial_type",
    subjects: str | Iterable[Any] | None = None,
    covariates: str | Iterable[str] | Iterable[Any] | None = (),
    folds: int | None = None,
    classes: str | Iterable[str] | Iterable[float] | None = (),
    train: str | Iterable[Any] | None = None,
    test: str | Iterable[Any] | None = None,
    model: Literal["auto", "logistic", "softmax", "ridge", "svm", "l1", "regression"]
    | AnyEstimator = "auto",
    auc: bool = False,
    alpha: float | Literal["auto"] | None = None,
    centre: bool | None = None,
    permutations: int = 0,
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    blocks: str | Iterable[Any] | None = None,
    seed: int = 0,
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

    Other Parameters
    ----------------
    target : str, default 'trial_type'
        The column to predict.
    groups : str | Iterable[Any] | None, default None
        The column that names the runs, which are held out one at a time. With subjects, it may name
        their sites or families, which are then held out whole.
    subjects : str | Iterable[Any] | None, default None
        The column that names the subjects, who are then held out whole. Each may have one label,
        such as a diagnosis, or patterns of several conditions.
    covariates : str | Iterable[str] | Iterable[Any] | None, default ()
        Between subjects, columns such as site or age whose effect on each voxel is estimated in
        each training fold, and removed. A continuous target is adjusted for them too.
    folds : int | None, default None
        The number of folds. By default each run is one, and more than 20 runs are dealt into 10.
        Between subjects it is 5 if each has one label, and otherwise one for each subject. Sites that
        groups names get a fold each.
    classes : str | Iterable[str] | Iterable[float] | None, default ()
        Decode only these classes. NAME=A,B merges several into one.
    train : str | Iterable[Any] | None, default None
        Train only on these rows, as in phase=seen or run=1,2,3. By default, all but those tested.
    test : str | Iterable[Any] | None, default None
        Test only on these rows, as in phase=imagined. By default, all but those trained on.
    model : 'auto' | 'logistic' | 'softmax' | 'ridge' | 'svm' | 'l1' | 'regression' | AnyEstimator, default 'auto'
        Logistic and softmax both mean logistic for two classes and softmax for more; l1 is their
        sparse form, and svm a linear support vector machine. Auto is logistic, but ridge in a
        searchlight and regression for a continuous target.
    auc : bool, default False
        Test the area under the ROC curve in place of the balanced accuracy: in permutations,
        regions, searchlights and the group.
    alpha : float | 'auto' | None, default None
        A fixed penalty on the standardised voxels. By default nested validation chooses it, and a
        searchlight uses the number of voxels in the sphere.
    centre : bool | None, default None
        Centre each run's patterns on their mean. By default yes, unless class proportions differ
        much between runs.
    permutations : int, default 0
        Repeat the whole validation with labels shuffled within runs, for a p-value; 1000 is
        usual.
    mesh : str | Path | Iterable[str | Path], default ()
        The midthickness surface, or the left and the right one, along which a searchlight on surface
        data measures its radius. By default the one that the patterns were estimated with.
    blocks : str | Iterable[Any] | None, default None
        The column whose blocks of trials are shuffled whole, or none. By default the column named
        block, if there is one.
    seed : int, default 0
        Seed of the permutations, and of the folds of subjects.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

@overload
def threshold(
    contrast: Test,
    method: Literal["fdr", "bonferroni", "uncorrected"] | None = None,
    /,
    *,
    permutable: Any = None,
    mask: Any = None,
    atlas: Any = None,
    within: float | None = None,
    progress: bool | Progress = True,
    threshold: Literal["fdr", "bonferroni", "uncorrected"] | None = None,
    alpha: float | None = None,
    sided: Literal["two", "positive", "negative"] = "two",
    beyond: float | None = None,
    within_size: float | None = None,
    min_cluster_size: int = 1,
    connectivity: Literal[6, 18, 26] = 6,
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    peaks_per_cluster: int = 3,
    peak_distance: float = 8.0,
    permutations: int | None = None,
    tfce: bool = False,
    cluster_threshold: float = 0.001,
    fwe: Literal["voxel", "cluster", "tfce"] | None = None,
    seed: int = 0,
    statistic: Literal["z", "t", "F"] | None = None,
    dof: float | Iterable[float] = (),
) -> Thresholded:
    """Threshold a `contrast` or an image: by default two-sided, at a false discovery rate of 5%.

    As in commands, a group's mean of scores, such as accuracies, is by default one-sided if its
    model has no other term.

    `method` is fdr, bonferroni or uncorrected, and `settings` are those of `InferenceOptions`.
    Give `permutable=fit.permutable(spec)`, of a subject's fit or a group's, for family-wise
    inference, by 5,000 permutations unless `permutations` says otherwise. With a `mask` (a path,
    an image, a boolean array, `Regions`, a sphere's x, y, z and radius, or the name of a region of
    the atlas) only its voxels are tested and corrected for. An `atlas`, or any `Regions`, names the
    clusters and peaks; in MNI space one that has been fetched does so by default.

    `beyond=0.1` finds where the effect exceeds that size, and `within=0.1` where it lies within
    ±0.1, in the effect's own unit.

    Another program's image holds z, t or F if its header, sidecar or name says so. Otherwise give
    `statistic`, and for t or F its degrees of freedom as `dof`.

    A list of contrasts, such as two hemispheres, is corrected as one family and gives a list of
    results. `permutable` is then a list too, and `mask` may be. A conjunction takes a list of its
    contrasts' permutables.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(size=(20, 100))
    >>> maps[:, :3] += 3
    >>> result = gf.threshold(gf.fit_group(maps).contrast("mean"), "bonferroni")
    >>> np.flatnonzero(result.survives).tolist()
    [0, 1, 2]

    Other Parameters
    ----------------
    threshold : 'fdr' | 'bonferroni' | 'uncorrected' | None, default None
        Correction for the number of voxels tested.
        By default it is `method`, or else fdr.
    alpha : float | None, default None
        Error rate: 0.05 by default, or 0.001 for an uncorrected threshold.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for: two for both signs, positive or negative.
    beyond : float | None, default None
        Test that an effect exceeds this size, in the effects' unit, not just that it is not 0.
    within_size : float | None, default None
        Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
        may be written as within, wherever that does not name within-subject factors.
    min_cluster_size : int, default 1
        Leave out clusters with fewer voxels or vertices. This is not a correction.
    connectivity : 6 | 18 | 26, default 6
        Voxels are neighbours if they share a face (6), also an edge (18) or also a corner (26).
    mesh : str | Path | Iterable[str | Path], default ()
        Surface meshes, which clusters of vertices need. For CIFTI, the left and then the right.
    peaks_per_cluster : int, default 3
        The most local maxima that the table of peaks lists for one cluster.
    peak_distance : float, default 8.0
        The least distance between two listed peaks of one cluster, in mm.
    permutations : int | None, default None
        Permutations for family-wise p-values, which then threshold the map; 5000 is usual.
        By default 5,000 if `permutable` is given, and otherwise none.
    tfce : bool, default False
        With permutations, also use threshold-free cluster enhancement.
    cluster_threshold : float, default 0.001
        The uncorrected p that forms clusters for the permutation test of cluster mass.
    fwe : 'voxel' | 'cluster' | 'tfce' | None, default None
        Which permutation test thresholds the map: voxel (the maximum statistic), cluster (mass) or
        tfce. By default voxel, or tfce if that is asked for.
    seed : int, default 0
        Seed of the random permutations.
    statistic : 'z' | 't' | 'F' | None, default None
        What other programs' maps hold. By default what a map's header, sidecar or name says.
    dof : float | Iterable[float], default ()
        The degrees of freedom of such a map: one number for t, and two for F.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

@overload
def threshold(
    contrast: list[Any] | tuple[Test, ...],
    method: Literal["fdr", "bonferroni", "uncorrected"] | None = None,
    /,
    *,
    permutable: Any = None,
    mask: Any = None,
    atlas: Any = None,
    within: float | None = None,
    progress: bool | Progress = True,
    threshold: Literal["fdr", "bonferroni", "uncorrected"] | None = None,
    alpha: float | None = None,
    sided: Literal["two", "positive", "negative"] = "two",
    beyond: float | None = None,
    within_size: float | None = None,
    min_cluster_size: int = 1,
    connectivity: Literal[6, 18, 26] = 6,
    mesh: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    peaks_per_cluster: int = 3,
    peak_distance: float = 8.0,
    permutations: int | None = None,
    tfce: bool = False,
    cluster_threshold: float = 0.001,
    fwe: Literal["voxel", "cluster", "tfce"] | None = None,
    seed: int = 0,
    statistic: Literal["z", "t", "F"] | None = None,
    dof: float | Iterable[float] = (),
) -> list[Thresholded]:
    """Threshold a `contrast` or an image: by default two-sided, at a false discovery rate of 5%.

    As in commands, a group's mean of scores, such as accuracies, is by default one-sided if its
    model has no other term.

    `method` is fdr, bonferroni or uncorrected, and `settings` are those of `InferenceOptions`.
    Give `permutable=fit.permutable(spec)`, of a subject's fit or a group's, for family-wise
    inference, by 5,000 permutations unless `permutations` says otherwise. With a `mask` (a path,
    an image, a boolean array, `Regions`, a sphere's x, y, z and radius, or the name of a region of
    the atlas) only its voxels are tested and corrected for. An `atlas`, or any `Regions`, names the
    clusters and peaks; in MNI space one that has been fetched does so by default.

    `beyond=0.1` finds where the effect exceeds that size, and `within=0.1` where it lies within
    ±0.1, in the effect's own unit.

    Another program's image holds z, t or F if its header, sidecar or name says so. Otherwise give
    `statistic`, and for t or F its degrees of freedom as `dof`.

    A list of contrasts, such as two hemispheres, is corrected as one family and gives a list of
    results. `permutable` is then a list too, and `mask` may be. A conjunction takes a list of its
    contrasts' permutables.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(size=(20, 100))
    >>> maps[:, :3] += 3
    >>> result = gf.threshold(gf.fit_group(maps).contrast("mean"), "bonferroni")
    >>> np.flatnonzero(result.survives).tolist()
    [0, 1, 2]

    Other Parameters
    ----------------
    threshold : 'fdr' | 'bonferroni' | 'uncorrected' | None, default None
        Correction for the number of voxels tested.
        By default it is `method`, or else fdr.
    alpha : float | None, default None
        Error rate: 0.05 by default, or 0.001 for an uncorrected threshold.
    sided : 'two' | 'positive' | 'negative', default 'two'
        Which effects a t test looks for: two for both signs, positive or negative.
    beyond : float | None, default None
        Test that an effect exceeds this size, in the effects' unit, not just that it is not 0.
    within_size : float | None, default None
        Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
        may be written as within, wherever that does not name within-subject factors.
    min_cluster_size : int, default 1
        Leave out clusters with fewer voxels or vertices. This is not a correction.
    connectivity : 6 | 18 | 26, default 6
        Voxels are neighbours if they share a face (6), also an edge (18) or also a corner (26).
    mesh : str | Path | Iterable[str | Path], default ()
        Surface meshes, which clusters of vertices need. For CIFTI, the left and then the right.
    peaks_per_cluster : int, default 3
        The most local maxima that the table of peaks lists for one cluster.
    peak_distance : float, default 8.0
        The least distance between two listed peaks of one cluster, in mm.
    permutations : int | None, default None
        Permutations for family-wise p-values, which then threshold the map; 5000 is usual.
        By default 5,000 if `permutable` is given, and otherwise none.
    tfce : bool, default False
        With permutations, also use threshold-free cluster enhancement.
    cluster_threshold : float, default 0.001
        The uncorrected p that forms clusters for the permutation test of cluster mass.
    fwe : 'voxel' | 'cluster' | 'tfce' | None, default None
        Which permutation test thresholds the map: voxel (the maximum statistic), cluster (mass) or
        tfce. By default voxel, or tfce if that is asked for.
    seed : int, default 0
        Seed of the random permutations.
    statistic : 'z' | 't' | 'F' | None, default None
        What other programs' maps hold. By default what a map's header, sidecar or name says.
    dof : float | Iterable[float], default ()
        The degrees of freedom of such a map: one number for t, and two for F.
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """

def write_report(
    folder: Folder, subjects: Iterable[str] = (), *, progress: bool | Progress = True
) -> list[Path]:
    """Draw the pages of an output `folder` again from its saved results, and return their paths.

    In a study's folder, `subjects` limits the pages to theirs.

    >>> import glmfmri as gf, numpy as np
    >>> values = gf.region_table(np.arange(12.0).reshape(4, 3), {"all": np.ones(3, bool)})
    >>> [page.suffix for page in gf.write_report(gf.save_regions(values, "out", report=False))]
    ['.html']

    Other Parameters
    ----------------
    progress : bool | Callable, default True
        Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a
        function to call with the name of a stage, the steps done and the steps in all.
    """
