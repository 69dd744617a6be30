"""``signature``: several time-pooled views of a clip, each compared with its nearest normal neighbours."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Clip, Recipe
from train.baseline.blas import one_blas_thread
from train.baseline.neighbours import SAVED, Neighbours
from train.baseline.selection import States, blocks_of, folds_of
from train.baseline.thresholds import Scored
from train.baseline.usual import UsualLevels
from train.baseline.views import VIEWS
from train.clips.levels import Values, band_of, in_decibels
from train.detectors import HIGHEST, Detector, Explanation, Fit, Job
from train.errors import TrainError
from train.files import Weights
from train.options import Options

_FOLDS, _FEW_CLIPS = 5, 50  # with fewer in every state, twice the folds keep each fit close to the whole
_BANK = 4096  # the most clips that a new one is compared with
_FEWEST_READ = 400  # per ID, where it has them: enough to set a threshold within a point
_SOFTNESS = 2.0  # of the maximum over views, in standard deviations
_CLIPS_AT_ONCE = 1024
_TRUSTED_FROM = 20  # confirmed clips: with as many, their own typical score counts half
Indices = NDArray[np.intp]


def _stratified_sample(clips: Sequence[Clip], states: States, size: int, rng: np.random.Generator) -> Indices:
    """Up to ``size`` positions, taken from each state and domain in turn, so that a rare one is kept whole."""
    strata = [(state, clip.domain) for clip, state in zip(clips, states.indices(clips), strict=True)]
    taken: dict[Any, int] = defaultdict(int)
    order, turns = rng.permutation(len(strata)), []
    for position in order:
        taken[strata[position]] += 1
        turns.append(taken[strata[position]])
    return np.sort(order[np.argsort(turns, kind="stable")[:size]])


def _per_id(values: NDArray[Any], ids: Indices, count: int) -> tuple[Values, Values]:
    """Each ID's mean, then that of all; and each row less the mean of its ID's other rows."""
    sizes = np.bincount(ids, minlength=count)
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, ids, values)
    means = np.vstack([sums / np.maximum(sizes, 1)[:, None], values.mean(0)])
    means[:-1][sizes == 0] = means[-1]
    apart = (values - means[ids]) * (sizes / np.maximum(sizes - 1, 1))[ids, None]
    return means.astype(np.float32), apart.astype(np.float32)


def _combine(deviations: NDArray[Any]) -> NDArray[np.float64]:
    """A soft maximum over views: a high score in one is not averaged away by the others."""
    mean = np.logaddexp.reduce(deviations.astype(np.float64) / _SOFTNESS, 1) - np.log(deviations.shape[1])
    return np.nan_to_num(_SOFTNESS * mean, nan=HIGHEST, posinf=HIGHEST)


class Signature(Detector):
    """All IDs share one bank of normal clips, each centred on its own ID, because they share their background."""

    updatable = True
    scorer: ClassVar[type[Neighbours]] = Neighbours
    views: ClassVar[tuple[str, ...]] = tuple(VIEWS)
    # With fewer clips than this, the plain mean shows mostly the background, which cannot yet be modelled.
    mean_from: ClassVar[int] = 100

    def __init__(self, recipe: Recipe, names: Sequence[str]):
        self.recipe, self._names, spectrum = recipe, list(names), recipe.feature.bands
        self._same_unit = spectrum is not None and not recipe.vector
        self._is_linear = bool(spectrum and spectrum.decibel_factor)
        self._centres: list[Values] = []  # per view, (IDs + 1, values)
        self._scorers: list[Neighbours] = []
        self._typical = self._spread = np.zeros(0, np.float32)  # of held-out scores: (IDs + 1, views), and (views,)

    def _views_of(self, values: Iterable[Values]) -> Iterator[list[Values]]:
        """Runs of clips, as one (clips, values) per view."""
        if self.recipe.vector:
            vectors = iter(values)
            while run := list(islice(vectors, _CLIPS_AT_ONCE)):
                yield [in_decibels(np.stack(run), self.recipe)]
        else:
            levels = (in_decibels(value, self.recipe) if self._is_linear else value for value in values)
            rows = ([VIEWS[name](clip) for name in self._names] for clip in levels)
            while part := list(islice(rows, _CLIPS_AT_ONCE)):
                yield [np.stack(view) for view in zip(*part, strict=True)]

    def _fit_view(self, view: Values, ids: Indices, count: int, blocks: Indices, bank: Indices) -> tuple[Any, ...]:
        centres, centred = _per_id(view, ids, count)
        usable = bank[np.bincount(ids)[ids[bank]] > 1]  # an ID's only clip is its centre, and shows no variation
        if len(usable) < 2:
            usable, centred = bank, view - centres[-1]
        return centres, self.scorer.fit(centred[usable], blocks[usable], same_unit=self._same_unit)

    def _fit(self, views: list[Values], clips: Sequence[Clip], job: Job, rng: np.random.Generator) -> list[Scored]:
        """Returns each clip's score by the folds that left it out."""
        ids, count, blocks = np.array(job.states.indices(clips)), len(job.states), blocks_of(clips, job.states)
        n_folds = _FOLDS * (2 if np.bincount(ids).max() < _FEW_CLIPS else 1)
        folds = folds_of(clips, job.states, blocks, n_folds)
        banked = np.zeros(len(clips), bool)
        banked[_stratified_sample(clips, job.states, _BANK, rng)] = True

        def fitted(view: Values, kept: NDArray[np.bool_]) -> tuple[Any, ...]:
            return self._fit_view(view[kept], ids[kept], count, blocks[kept], np.flatnonzero(banked[kept]))

        def held_out(view: Values, fold: int) -> Values:
            scores, kept = np.full(len(clips), np.nan, np.float32), folds != fold
            scored = ~kept & np.isin(ids, ids[kept])
            if scored.any() and (kept & banked).sum() > 1:
                centres, scorer = fitted(view, kept)
                scores[scored] = scorer.score(view[scored] - centres[ids[scored]])[0]
            return scores

        with ThreadPoolExecutor(min(_FOLDS * len(views), 8)) as pool:
            whole = [pool.submit(fitted, view, folds >= 0) for view in views]
            parts = [[pool.submit(held_out, view, fold) for fold in range(n_folds)] for view in views]
            self._centres, self._scorers = map(list, zip(*(future.result() for future in whole), strict=True))
            scores = np.stack([np.fmax.reduce([future.result() for future in view]) for view in parts], 1)
        known = np.flatnonzero(~np.isnan(scores).any(1))
        if not len(known):
            raise TrainError("No ID has two groups of training clips, so none can be held out. Add recordings.")
        self._typical, apart = _per_id(scores[known], ids[known], count)
        self._spread = np.maximum(apart.std(0), np.float32(0.05))
        return list(map(Scored, (clips[i] for i in known.tolist()), _combine(apart / self._spread).tolist()))

    @classmethod
    @one_blas_thread()
    def fit(cls, job: Job) -> list[Fit]:
        rng, recipe = np.random.default_rng(job.options.seed), job.source.recipe
        read = _stratified_sample(job.clips, job.states, max(_BANK, _FEWEST_READ * len(job.states)), rng)
        clips = [job.clips[i] for i in read]
        names = [
            name for name in cls.views if name != "mean" or not recipe.feature.bands or len(clips) >= cls.mean_from
        ]
        self = cls(recipe, ["mean"] if recipe.vector else names)
        held_out = self._fit(self._all_views(job.source.read(clips)), clips, job, rng)
        return [Fit(self, held_out, [])]  # deterministic, but for the sample of a large store

    def _deviations(self, views: list[Values], ids: Indices) -> tuple[Values, tuple[Values, ...]]:
        """Each view's score in standard deviations of held-out normal clips, (clips, views); and its residuals."""
        parts = zip(self._scorers, views, self._centres, strict=True)
        scores, residuals = zip(*(scorer.score(view - centres[ids]) for scorer, view, centres in parts), strict=True)
        return (np.stack(scores, 1) - self._typical[ids]) / self._spread, residuals

    @np.errstate(over="ignore", invalid="ignore")
    @one_blas_thread()
    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        scores, done = [], 0
        for views in self._views_of(values):
            scores.append(_combine(self._deviations(views, np.array(ids[done : done + len(views[0])]))[0]))
            done += len(views[0])
        return np.concatenate(scores)

    @cached_property
    def _bin_weights(self) -> list[Values]:
        """Per view, how much each of its values counts in a distance."""
        return [np.linalg.norm(scorer.metric, axis=1) for scorer in self._scorers]

    def explain(self, value: Values, id_: int, usual: UsualLevels) -> Explanation:
        return next(self.explain_all([value], [id_], [usual]))

    @np.errstate(over="ignore", invalid="ignore")
    @one_blas_thread()
    def explain_all(
        self, values: Sequence[Values], ids: Sequence[int], usual: Sequence[UsualLevels]
    ) -> Iterator[Explanation]:
        deviations, residuals = self._deviations(self._all_views(values), np.array(ids))
        return map(self._explanation, values, usual, deviations, zip(*residuals, strict=True))

    @np.errstate(over="ignore", invalid="ignore")
    def _explanation(
        self, value: Values, usual: UsualLevels, deviations: Values, residuals: Sequence[Values]
    ) -> Explanation:
        """From one clip's part of ``_deviations``."""
        actual = in_decibels(value, self.recipe)
        shares, blame = np.exp((deviations - deviations.max()) / _SOFTNESS), np.zeros(actual.shape[1], np.float32)
        for left, weights, share in zip(residuals, self._bin_weights, shares, strict=True):
            squares = np.square(left * weights)
            squares = squares if len(squares) == len(blame) else squares[band_of(len(blame))]
            blame += share * squares / (squares.mean() or 1)
        if self.recipe.vector:
            return Explanation(actual, actual - left[None], blame[None])
        # Views have no time axis, so each bin's blame goes to the frames that are least usual.
        expected = usual.clip_to_normal_range(actual)
        when = np.square(actual - expected) + (0.25 if self._same_unit else 1e-12)
        return Explanation(actual, expected, np.divide(blame * when, when.mean(0)))

    def _all_views(self, values: Iterable[Values]) -> list[Values]:
        return [np.concatenate(view) for view in zip(*self._views_of(values), strict=True)]

    def _nearness(self, views: list[Values], state: int, learnt: Weights) -> Values:
        """Below 0 for a clip that is nearer to the confirmed clips' centre than to the state's."""

        def distance(offsets: Values, scorer: Neighbours) -> Values:
            return np.log(np.square(offsets @ scorer.metric).sum(1) + np.float32(1e-6))

        ratios = [
            distance(view - learnt[f"{name}.centre"], scorer) - distance(view - centres[state], scorer)
            for name, scorer, centres, view in zip(self._names, self._scorers, self._centres, views, strict=True)
        ]
        return np.mean(ratios, 0)

    @one_blas_thread()
    def confirm(self, values: Iterable[Values], state: int, margin: float) -> Weights:
        """The clips get a centre of their own, and vary around it as the bank's clips and they themselves do."""
        learnt, typical, views = {}, self._typical[state].copy(), self._all_views(values)
        for n, (name, scorer, view) in enumerate(zip(self._names, self._scorers, views, strict=True)):
            learnt[f"{name}.centre"], learnt[f"{name}.vectors"] = view.mean(0), (centred := view - view.mean(0))
            excess = (np.median(scorer.score_added(centred)) - typical[n]) * len(view) / (len(view) + _TRUSTED_FROM)
            typical[n] += np.clip(excess, 0, margin * self._spread[n])
        return learnt | {"typical": typical, "reach": self._nearness(views, state, learnt).max(keepdims=True).clip(0)}

    @np.errstate(over="ignore", invalid="ignore")
    @one_blas_thread()
    def score_confirmed(self, values: Iterable[Values], state: int, learnt: Weights) -> NDArray[np.float64]:
        views, scores = self._all_views(values), []
        for name, scorer, view in zip(self._names, self._scorers, views, strict=True):
            scores.append(scorer.extended(learnt[f"{name}.vectors"]).score(view - learnt[f"{name}.centre"])[0])
        near = self._nearness(views, state, learnt) <= learnt["reach"] + 1e-3
        return np.where(near, _combine((np.stack(scores, 1) - learnt["typical"]) / self._spread), np.inf)

    def weights(self) -> Weights:
        weights: Weights = {"typical": self._typical, "spread": self._spread}
        for name, centres, scorer in zip(self._names, self._centres, self._scorers, strict=True):
            weights[f"{name}.centres"] = centres
            weights |= {f"{name}.{part}": np.asarray(array) for part, array in zip(SAVED, scorer, strict=True)}
        return weights

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, options: Options) -> Self:
        self = cls(recipe, [name for name in cls.views if f"{name}.centres" in weights])
        if not self._names:
            raise ValueError("the weights are another model's")
        self._typical, self._spread = weights["typical"], weights["spread"]
        self._centres = [weights[f"{name}.centres"] for name in self._names]
        self._scorers = [Neighbours(*(weights[f"{name}.{part}"] for part in SAVED)) for name in self._names]
        return self
