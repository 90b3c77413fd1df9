"""A run of any NumPyro model."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesirl.compiling import tracing
from bayesirl.forking import exclusive
from bayesirl.inference.target import Target
from bayesirl.runs import checks
from bayesirl.runs.effects import no_effects
from bayesirl.runs.run import Run

SCORING_DRAWS = 1000
# The verdict checks this many replications of arrays that hold no more numbers than that.
CHECKED_DRAWS, MOST_CHECKED = 1000, 20_000


class ModelRun(Run):
    """What `fit` returns for a model that is not only one of trips."""

    @property
    def sources(self) -> dict[str, pd.DataFrame]:
        """The `reliability` of each trip, driver or rater, for each observed site that has any."""
        return {site: self.tables[name].copy() for site, name in self.info["sources"].items()}

    @property
    def effects(self) -> pd.DataFrame:
        return no_effects()

    @property
    def needs_code(self) -> bool:
        return True

    def _shown(self, by_site: dict[str, Any]) -> Any:
        return by_site

    @exclusive
    def score(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """The log posterior predictive density of each observation in other arguments, by site.

        The latent sites must keep their shapes. Their draws are those of this run.
        """
        call = self.model_call("scoring")._replace(args=args, kwargs=kwargs, traced=False)
        with tracing(own=True):
            target = self.target_of(call)
            draws, total = self.latent_draws(target, SCORING_DRAWS), None
            for i, values in enumerate(draws):
                found = jax.device_get(target.jit(Target.pointwise)(values, i))
                total = found if total is None else jax.tree.map(np.logaddexp, total, found)
        return jax.tree.map(lambda x: x - np.log(len(draws)), total)

    def misfits(self) -> list[str] | None:
        """A default statistic of an array that is beyond every replication of it."""
        sites = self.tree["observed_data"].data_vars if "observed_data" in self.tree else {}
        if not 0 < sum(array.size for array in sites.values()) <= MOST_CHECKED or not self.call:
            return None
        try:
            with self._predictive("a check", 0) as model:
                kinds = model.target.sites.kinds.values()
                if model.weighted or any(hasattr(kind, "statistic") for kind in kinds):
                    return None
                table = checks.check(*self._data_sets(model, CHECKED_DRAWS, False), None)
        except Exception:  # A model need not simulate in order to be fitted.
            return None
        if table["mean"].isna().all():
            return None
        beyond = table[table["tail_probability"] == 0]
        found = [
            f"{name} is {row.observed:.3g}, not {row.lower:.3g} to {row.upper:.3g}"
            for name, row in beyond.iterrows()
        ]
        advice = "Try a likelihood with another spread or other tails; `run.check()` says more."
        return [f"The data are unlike those that it makes ({'; '.join(found)}). {advice}"] * bool(
            found
        )

    def terms(self) -> dict[str, pd.DataFrame]:
        return {site: self.tables[name] for site, name in self.info["terms"].items()}

    def outputs(self) -> dict[str, pd.DataFrame]:
        sources = {name: self.tables[name] for name in self.info["sources"].values()}
        return {"summary": self.summary(), **sources}

    def report(self) -> str:
        from bayesirl.report.page import model_report  # Matplotlib is slow to import.

        return model_report(self)
