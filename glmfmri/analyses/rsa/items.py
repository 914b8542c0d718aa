"""Whether an item's pattern returns in a second phase: one subject's analysis, from end to end."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.analyses.rsa.options import ItemOptions
from glmfmri.decoding import columns
from glmfmri.decoding.orders import onsets_of
from glmfmri.decoding.trial_lags import Lags
from glmfmri.design.cells import in_natural_order
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, Subject, SubjectStep
from glmfmri.errors import DesignError, InputError, OptionError, listing
from glmfmri.io.space import Space
from glmfmri.notices import Notice, as_notice
from glmfmri.parallel import Progress, map_threads, no_progress
from glmfmri.patterns.patterns import SPREAD, Patterns, patterns_of, source_of
from glmfmri.patterns.places import MASK_FLAG, Places, named_places
from glmfmri.results.outputs import Output, Tsv
from glmfmri.results.provenance import AS_SAVED, Provenance
from glmfmri.results.saved import Saved
from glmfmri.similarity.items import ItemPairs
from glmfmri.table import Table

ALL = "all"
_MOST_LEVELS = 8
_FOLLOWS_ORDER = Notice(
    "order_followed",
    "The second phase follows the order of the first. The comparison is adjusted for habituation "
    "and for the neighbours' categories and timing, but anything else that repeats with an item's "
    "place would count as its own. Only another order can rule that out.",
    "warning",
)


@dataclass(frozen=True)
class ItemInputs:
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
    """

    patterns: Any
    regions: Any = None
    mask: Any = None
    table: Any = None
    atlas: Any = None


class ItemKeywords(NamedTuple):
    items: ItemOptions


@dataclass(frozen=True)
class _InStudy(ItemInputs):
    """A study's regions may lie in the other hemisphere."""


@dataclass(frozen=True, eq=False)
class ItemPlan:
    patterns: Patterns
    lags: Lags
    pairs: ItemPairs
    places: Places
    options: ItemOptions
    notices: tuple[str, ...]


class ItemRecord(Provenance):
    options: Annotated[ItemOptions, AS_SAVED]


@dataclass(frozen=True, eq=False, repr=False)
class ItemSimilarity(Result):
    """One subject's item similarity, as `item_similarity` returns it.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> trials = pd.DataFrame({"item": [*range(30), *rng.permutation(30)]})
    >>> trials["run"] = np.repeat([1, 2], 30)
    >>> gf.item_similarity(rng.normal(size=(60, 50)), table=trials, first="run=1").similarity.shape
    (1, 7)
    """

    similarity: pd.DataFrame
    """A row for each `region` and set of `items`: all, each level of `split`, and each difference
    of two levels. `same` is the mean correlation of an item's own patterns over that many `pairs`,
    `different` is the baseline from other items, and `effect` is the one less the other."""
    space: Space
    notices: tuple[str, ...] = ()

    def list_outputs(self) -> Iterator[Output]:
        """The table."""
        yield Tsv("desc-items_similarity", self.similarity, name="similarity")


class Items(SubjectStep[ItemPlan, ItemSimilarity, ItemRecord]):
    title = "Item similarity"
    inputs, keywords, options = ItemInputs, ItemKeywords, ItemOptions
    result, record = ItemSimilarity, ItemRecord
    needs, tables = ("betas",), ("items", "regions")
    flags: ClassVar[Mapping[str, Flag]] = {
        "patterns": Flag(Path, "The folder of glmfmri betas, or an image of patterns.", True),
        "table": Flag(Path, "A row for each pattern, with its run, in place of that of betas."),
        "mask": MASK_FLAG,
    }

    def given_by(self, subject: Subject) -> tuple[ItemInputs, ItemKeywords]:
        options = subject.tables.options("items")
        subject.check_sides(options.first, options.second)
        regions = subject.resolve_regions(subject.tables.options("regions")) or None
        return _InStudy(patterns_of(subject), regions), ItemKeywords(options)

    def plan(self, inputs: ItemInputs, keywords: ItemKeywords) -> ItemPlan:
        options = keywords.items
        named = [options.item, *options.match, *filter(None, [options.split])]
        patterns = Patterns.open(inputs.patterns, inputs.table, columns=named)
        lags = Lags.of(patterns.table)
        notices: list[str] = [*lags.notices, *[SPREAD] * patterns.denoised]
        notices += source_of(inputs.patterns)[1]
        pairs = _pair_items(lags.trial_table(), options, notices)
        regions, mask = named_places(inputs.regions, inputs.atlas, inputs.mask)
        places = Places.of(patterns.space, regions, mask, in_study=isinstance(inputs, _InStudy))
        return ItemPlan(patterns, lags, pairs, places, options, (*notices, *places.notices))

    def memory(self, plan: ItemPlan) -> float:
        return 24 * len(plan.patterns) * plan.patterns.space.n_columns

    def compute(self, plan: ItemPlan, progress: Progress = no_progress) -> ItemSimilarity:
        data, regions = plan.lags.mean(plan.patterns.data), plan.places.in_mask
        levels = [name for name in plan.pairs.counts if name != ALL]

        def in_region(name: str) -> pd.DataFrame:
            means, voxels = plan.pairs.measure(data[:, regions[name]])
            rows = pd.DataFrame(means, [*plan.pairs.counts], ["same", "effect"])
            rows.insert(1, "different", rows["same"] - rows["effect"])
            for earlier, later in combinations(levels, 2):
                rows.loc[f"{later} - {earlier}"] = rows.loc[later] - rows.loc[earlier]
            counts = rows.index.map(plan.pairs.counts)
            about = {"region": name, "items": rows.index, "voxels": voxels, "pairs": counts}
            return pd.DataFrame({**about, **rows})

        table = pd.concat(map_threads(in_region, regions), ignore_index=True)
        notices = plan.notices
        if len(empty := table["region"][table["effect"].isna()].unique()):
            text = f"Regions with too few usable voxels have no result: {listing(empty)}."
            notices += (Notice("empty_regions", text),)
        return ItemSimilarity(table, plan.patterns.space, notices)

    def recorded(self, plan: ItemPlan, result: ItemSimilarity) -> Mapping[str, Any]:
        return {"options": plan.options}

    def offers(self, saved: Saved) -> Iterable[Offer]:
        result = SavedResult(saved)
        return [Offer(name, result.files["similarity"], is_map=False) for name in offered(result)]

    def summary(self, result: Result) -> Iterator[str | Table]:
        yield "The correlation of an item's own patterns in the two phases, less that with others'."
        yield Table(result.output("similarity"), most=40)

    def sentences(self, record: ItemRecord) -> Iterator[str]:
        options = record.options
        alike = listing(filter(None, [*options.matched, options.split])) or "phase"
        yield (
            f"Item similarity was the Pearson correlation of the patterns of one {options.item} "
            f"in {options.first} and in {options.second or 'the other trials'}, less that of "
            f"different ones from the same two runs and with the same {alike}. It was adjusted for "
            "smooth functions of the first trial's position in its run."
        )
        if any(as_notice(notice).code == _FOLLOWS_ORDER.code for notice in record.notices):
            yield "As the phases had like orders, it was adjusted for the neighbouring trials too."


def offered(result: Result) -> dict[str, pd.DataFrame]:
    """The effects in regions of each set of items, by the name that the group level gives them."""
    tables = {}
    for items, rows in result.output("similarity").groupby("items", sort=False):
        name = "item similarity" if items == ALL else f"item similarity {items}"
        tables[name] = rows[["region", "effect"]].assign(contrast=name)
    return tables


def _texts(table: pd.DataFrame, name: str, option: str) -> pd.Series:
    """A column as text in which 1 and 1.0 are the same, indexed by position."""
    cells = columns.column(table, name, option).reset_index(drop=True)
    return cells.map(columns.spelling).where(cells.notna())


def _pair_items(table: pd.DataFrame, options: ItemOptions, notices: list[str]) -> ItemPairs:
    """Pair each item's trials of the two phases, and choose what to compare. It adds `notices`."""
    if not options.first:
        raise OptionError("Name the first phase's trials with the option first, as in task=study.")
    is_first = columns.chosen_rows(table, options.first, "first")
    is_second = ~is_first
    if options.second:
        is_second = columns.chosen_rows(table, options.second, "second")
    runs = columns.codes(table, "run", "table", np.arange(len(table)))[0]
    trials = pd.DataFrame({"run": runs, "item": _texts(table, options.item, "item")})
    trials = trials.assign(category="", onset=np.nan_to_num(onsets_of(table)))
    for name in options.matched:
        if name in table or "match" in options.model_fields_set:
            trials["category"] += _texts(table, name, "match").fillna("") + "\t"
    is_used = trials["item"].notna().to_numpy() & columns.usable_rows(table)
    first, second = (trials.loc[side & is_used, ["item"]] for side in (is_first, is_second))
    pairs = first.reset_index(names="first").merge(second.reset_index(names="second"))
    if pairs.empty:
        raise DesignError(
            f"No {options.item} has a usable pattern in both phases. Check the options item, first "
            "and second, and that both phases spell the items alike."
        )
    if np.intersect1d(runs[pairs["first"]], runs[pairs["second"]]).size:
        raise DesignError(
            "Some run has items of both phases. Patterns of one run are the more alike the closer "
            "they are in time, so choose phases from different runs, as in first='run=1,2'."
        )
    for phase, items in {"first": first["item"], "second": second["item"]}.items():
        if len(alone := items[~items.isin(pairs["item"])].unique()):
            text = f"Items of the {phase} phase that have no usable partner are left out"
            notices.append(Notice("items_without_partner", f"{text}: {listing(alone, 5)}."))
    level = _levels(table, pairs, options.split)
    trials["level"] = trials["item"].map(level.groupby(pairs["item"]).first())
    keys = product(("run", "category"), ("first", "second"))
    ends = [trials[name].to_numpy()[pairs[end]] for name, end in keys]
    pairs["cell"] = pairs.groupby([*ends, level], dropna=False).ngroup()
    sets = {name: (level == name).to_numpy() for name in in_natural_order(set(level.dropna()))}
    paired = ItemPairs.of(trials, pairs, {ALL: np.ones(len(pairs), bool), **sets})
    if ALL not in paired.counts and paired.follows_order:
        raise DesignError(
            f"The second phase follows the order of the first, and {len(pairs)} pairs are too few "
            "to tell the items from their places. Give more runs, or phases in other orders."
        )
    if ALL not in paired.counts:
        raise DesignError(
            f"Too few of the {len(pairs)} pairs share their runs and their "
            f"{listing(options.matched) or 'level'} to be compared. Give the option match a "
            "coarser column, or none."
        )
    if lost := len(pairs) - paired.counts[ALL]:
        text = f"Left out {lost} of {len(pairs)} pairs, as no other has their runs and categories."
        notices.append(Notice("items_not_compared", text))
    if few := [name for name in sets if name not in paired.counts]:
        text = f"Too few items have the {options.split} {listing(few)} for a result of their own."
        notices.append(Notice("levels_not_compared", text))
    notices += [_FOLLOWS_ORDER] * paired.follows_order
    return paired


def _levels(table: pd.DataFrame, pairs: pd.DataFrame, split: str | None) -> pd.Series:
    """Each pair's value of the column `split`, from the phase in which it has the most values."""
    if split is None:
        return pd.Series(None, pairs.index, object)
    cells = _texts(table, split, "split")
    first, second = (cells[pairs[end]].reset_index(drop=True) for end in ("first", "second"))
    differs = (first != second) & first.notna() & second.notna()
    if min(first.nunique(), second.nunique()) > 1 and differs.any():
        raise InputError(
            f"Items have one {split} in the first phase and another in the second. To say which "
            "is meant, split by a column that only one phase fills."
        )
    level = max(second, first, key=pd.Series.nunique)
    if not 0 < level.nunique() <= _MOST_LEVELS or (level == ALL).any():
        values = listing(level.dropna().unique(), _MOST_LEVELS) or "none"
        raise InputError(
            f"The paired items' values of {split} are: {values}. "
            f"Split by a column with 1 to {_MOST_LEVELS} levels, none of which is called {ALL}."
        )
    return level


STEP = Items()
item_similarity = function_of(STEP, "item_similarity")
