"""Rankings laid out for a model, as `Problem` lays out trips."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array

from bayesirl.data.episodes import Episodes
from bayesirl.data.mdp import Demonstrations
from bayesirl.data.rankings import Rankings
from bayesirl.data.read_rankings import read_rankings
from bayesirl.data.trips import Trips
from bayesirl.errors import InputError
from bayesirl.models.batches import Arranger, Layout
from bayesirl.models.ranked import ByItem, Ranked, ranked_items
from bayesirl.models.sums import span_sums
from bayesirl.planning.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons:
    """Some rankings. Their *items* are the distinct episodes, or snippets, that they rank.

    Attributes:
        raters: Those who have a reliability of their own. One alone has none.
        spans: [items, 2], where each starts and stops among the episodes' steps.
        item: [slots], the item in each slot of the `layout`.
    """

    rankings: Rankings
    raters: pd.Index
    layout: Layout
    spans: np.ndarray
    item: np.ndarray

    @classmethod
    def of(cls, rankings: Rankings, raters: bool = True) -> Comparisons:
        """From `read_rankings`."""
        if not isinstance(rankings, Rankings):
            raise InputError(f"comparisons are of Rankings, not {type(rankings).__name__}")
        rankings.check_sizes()
        names = list(
            dict.fromkeys(() if rankings.raters is None or not raters else rankings.raters)
        )
        rated = pd.Index(names if len(names) > 1 else [], dtype="str", name="rater")
        layout = Arranger(rankings, rated).layout()
        filled, item = layout.ranks > 0, np.zeros(len(layout.ranks), int)
        # As one number for each span, which sorts far faster than rows do.
        steps = rankings.episodes.first_step[-1] + 1
        keys, item[filled] = np.unique(layout.span[filled] @ [steps, 1], return_inverse=True)
        return cls(rankings, rated, layout, np.column_stack(np.divmod(keys, steps)), item)

    @classmethod
    def of_trips(cls, trips: Trips | Demonstrations, rankings: Any) -> Comparisons:
        """For rankings of trips by their ids. Each step's one feature is the number of its move."""
        problem = Problem.of(trips)
        moves = problem.planner.options[problem.planner.decision, problem.actions][problem.is_step]
        if not problem.trip_steps.all() or getattr(trips, "filled", None) is not None:
            raise InputError("every step of a ranked trip must be known, and it needs one at least")
        first_step = np.append(0, np.cumsum(problem.trip_steps))
        episodes = Episodes(problem.trip_ids, first_step, moves[:, None].astype(float), ["move"])
        return cls.of(read_rankings(rankings, episodes))

    def __repr__(self) -> str:
        return f"Comparisons({len(self.rankings)} rankings of {len(self.spans)} items)"

    @property
    def ranks(self) -> np.ndarray:
        """What a model observes."""
        return self.layout.ranks

    @property
    def episodes(self) -> Episodes:
        return self.rankings.episodes

    @property
    def rater(self) -> np.ndarray:
        """[rankings], the position of each one's rater among the `raters`."""
        return self.layout.slots.rater[np.argsort(self.layout.ranking)]

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """About how many comparisons each of the `raters` made."""
        sizes = self.rankings.sizes[self.layout.ranking]
        counts = np.bincount(self.layout.slots.rater, sizes - 1).astype(int)
        return tuple(counts.tolist()) if len(self.raters) else ()

    @property
    def coords(self) -> dict[str, list[str]]:
        coords = {"ranking": list(self.rankings.ids), "rater": list(self.raters)}
        if self.rankings.window is None:
            coords["item"] = [self.episodes.ids[i] for i in np.unique(self.rankings.episode)]
        return coords

    @property
    def terms(self) -> dict[str, pd.DataFrame]:
        return {"ranking": self.rankings.terms}

    def sums(self, per_step: Array) -> Array:
        """[items], from a reward for each of the episodes' steps."""
        return span_sums(per_step, self.spans)

    def ranked(
        self,
        returns: Array,
        variance: Array | None = None,
        threshold: Array | None = None,
        reliability: dist.Distribution | None = None,
    ) -> Ranked:
        """The distribution of `ranks`.

        Args:
            returns: [items], the mean return of each.
            variance: [items], of any noise in those.
            threshold: One number or [raters], how far ahead an item must be not to tie.
            reliability: A prior on each rater's |γ|. By default all are trusted.
        """
        if np.shape(returns) != (len(self.spans),):
            raise InputError(
                f"there must be a return for each of the {len(self.spans)} items, as `sums` gives, "
                f"and these have shape {np.shape(returns)}"
            )
        if threshold is None and self.rankings.has_ties:
            raise InputError("some of these rankings have ties, so they need a `threshold`")
        if threshold is not None and np.shape(threshold) not in ((), (1,), (len(self.raters),)):
            raise InputError(
                f"there must be one threshold, or one for each of the {len(self.raters)} raters, "
                f"and these have shape {np.shape(threshold)}"
            )
        prior = reliability if self.counts else None
        slots = self.layout.slots
        ranked = ranked_items(slots, self.item, returns, variance, threshold, prior, self.counts)
        if variance is None:
            if threshold is not None:
                threshold = jnp.broadcast_to(threshold, (len(self.counts) or 1,))
            ranked.by_item = ByItem(self.item, returns, threshold)
        return ranked

    def discounted(self, factor: float) -> Comparisons:
        """With every ranking's weight divided by this."""
        rankings, slots = self.rankings, self.layout.slots
        return replace(
            self,
            rankings=replace(rankings, weight=rankings.weight / factor),
            layout=self.layout._replace(slots=slots._replace(weight=slots.weight / factor)),
        )
