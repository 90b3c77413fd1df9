"""What every fitted run has: a posterior, a verdict on it, and a folder.

Reading a run needs neither JAX nor Numba, so the methods of runs import those as they need them.
"""

from __future__ import annotations

import json
import logging
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import takewhile
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesirl.data.rankings import Rankings
from bayesirl.data.tables import write_table
from bayesirl.errors import ConvergenceWarning, InputError, check_sampling
from bayesirl.forking import exclusive
from bayesirl.runs import effects, folder, netcdf, summaries, verdict
from bayesirl.runs.contents import NEEDS
from bayesirl.runs.tree import by_site, thinned

if TYPE_CHECKING:
    from bayesirl.inference.posterior import Posterior
    from bayesirl.inference.target import Call, Target
    from bayesirl.runs.checks import Statistics
    from bayesirl.runs.predictive import Predictive

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parents[1]
PACKAGES = "bayesirl", "jax", "numpyro", "numpy", "arviz-stats"
# A folder keeps what `full_tree` adds for a model of the user's, if the posterior and the
# log-likelihood have no more numbers than this.
MOST_KEPT = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Run(ABC):
    """A fit.

    Attributes:
        tree: The ArviZ tree.
        info: Settings, seed, package versions and the verdict, as in `run.json`.
        tables: The data that it was fitted to, and that it needs in order to stand alone.
        call: The model and its arguments, if they are at hand. A folder holds no code.
        kept: The groups that `full_tree` adds, if the folder held them.
    """

    tree: xr.DataTree
    info: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    call: Call | None = None
    kept: xr.DataTree | None = field(default=None, kw_only=True)

    @classmethod
    def create(
        cls,
        tree: xr.DataTree,
        tables: dict[str, pd.DataFrame],
        posterior: Posterior,
        **info: Any,
    ) -> Self:
        """The run of a fit that has just ended. Its tables must hold all that its checks read."""
        problems, diagnostics = posterior.problems, posterior.diagnostics
        info["convergence"] = {"converged": not problems, "problems": problems, **diagnostics}
        info["versions"] = {package: version(package) for package in PACKAGES}
        # As it will be read back: plain values, with null for NaN.
        text = json.dumps(info, default=lambda value: value.tolist())
        run = cls(
            tree, json.loads(text, parse_constant=lambda _: None), tables, posterior.target.call
        )
        # Kept, because a later release may encode the same data otherwise.
        if len(scales := run.feature_scales()):
            run.tables["feature_scales"] = scales
        run.info["adequacy"] = verdict.adequacy(run.misfits())
        run.info["verdict"] = run.verdict
        run._warn(logging.getLogger("bayesirl.verdict"))
        return run

    @classmethod
    def load(cls, path: folder.PathLike) -> Self:
        info = folder.read_info(path)
        tree = netcdf.read(path, "posterior.nc", NEEDS[info["kind"]].groups)
        kept = netcdf.read(path, "predictive.nc") if "predictive.nc" in info["files"] else None
        stored = (Path(name).stem for name in info.pop("files") if name.endswith(".parquet"))
        tables = folder.read_tables(path, stored)
        if info.pop("format_version") < 3:
            from bayesirl.runs.migrations import to_format_3

            to_format_3(tree.load(), info, tables)
        info.pop("sha256", None)
        run = cls(tree, info, tables, kept=kept)
        run._warn(log)
        return run

    def __repr__(self) -> str:
        settings = self.info["settings"]
        return f"<{settings['model']} by {settings['inference']}. {self.verdict}>"

    @property
    def converged(self) -> bool:
        return self.info["convergence"]["converged"]

    @property
    def describes_data(self) -> bool | None:
        """Whether the model passed its checks against the data; None if there could be none."""
        return self._adequacy["describes_data"]

    @property
    def verdict(self) -> str:
        """Whether the fit converged, whether the model describes the data, and what to do."""
        return f"{verdict.on_convergence(self.info)} {verdict.on_adequacy(self._adequacy)}"

    def misfits(self) -> list[str] | None:
        """Each check against the data that failed, in sentences with its figures and what to do.

        None if nothing could be checked. It is also asked of runs that were saved in format 1.
        """
        return None

    @property
    def _adequacy(self) -> dict[str, Any]:
        # Format 1 has none. Such a run is checked when first asked, so that scoring stays quick.
        if "adequacy" not in self.info:
            self.info["adequacy"] = verdict.adequacy(self.misfits())
        return self.info["adequacy"]

    def _warn(self, logger: logging.Logger) -> None:
        if not self.converged:
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
            ours = len([*takewhile(lambda file: Path(file).is_relative_to(PACKAGE), files)])
            warnings.warn(
                verdict.on_convergence(self.info), ConvergenceWarning, stacklevel=ours + 1
            )
        if "adequacy" in self.info and self.describes_data is False:
            logger.warning(verdict.on_adequacy(self._adequacy))

    def with_model(self, model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """This run, given back the model and the arguments that it was fitted with."""
        from bayesirl.inference.target import Call

        return replace(self, call=Call(model, args, kwargs))

    def model_call(self, purpose: str) -> Call:
        if self.call is None:
            raise InputError(
                f"{purpose} needs the model's code, which a saved run does not hold; in Python, "
                "give it back with `bi.load(path).with_model(...)`"
            )
        return self.call

    def target_of(self, call: Call) -> Target:
        """With the params as they were fitted. Call it under `tracing`."""
        from bayesirl.inference.target import Target
        from bayesirl.runs.posterior_tree import restored

        target = Target.of(call)
        stored = self.tree["params"].data_vars if "params" in self.tree else {}
        return target.with_params(restored(target.params, stored))

    def latent_draws(self, target: Target, most: int | None = None) -> list[dict[str, np.ndarray]]:
        """The values of its latent sites at every draw, or at about this many."""
        found, arrays = by_site(self.tree["posterior"]), {}
        for site in target.sites.positions:
            shape = target.sites.shapes[site]
            if site not in found or found[site].shape[2:] != shape:
                raise InputError(f"this run has no draws of a site {site!r} of shape {shape}")
            arrays[site] = found[site].values.reshape(-1, *shape)
        size = len(arrays[site])
        rows = range(0, size, max(size // (most or size), 1))
        return [{site: array[i].astype(float) for site, array in arrays.items()} for i in rows]

    @property
    def needs_code(self) -> bool:
        """Whether any of its model is the user's own, so that a folder cannot rebuild it."""
        return False

    @property
    def _own_model(self) -> bool:
        """Whether it is all the user's, and not a built-in one with a part of theirs."""
        return "function" in self.info["settings"]

    @exclusive
    def full_tree(self, draws: int | None = None, seed: int = 0) -> xr.DataTree:
        """A copy of `tree` with `prior`, `prior_predictive`, `posterior_predictive`, `log_prior`.

        Whatever cannot be drawn is left out, with a warning that says why: the prior if it is
        improper, and a site whose distribution has no `sample`.

        Args:
            draws: Thin every group to about this many. By default all are kept.
        """
        check_sampling(draws, seed)
        if self.kept is not None and self.call is None and seed == 0:
            return thinned(self.tree.assign(self.kept.children), draws)
        run = replace(self, tree=thinned(self.tree, draws))
        return run.tree.assign(run._added(seed).children)

    @exclusive
    def simulate(self, draws: int = 1, prior: bool = False, seed: int = 0) -> list[Any]:
        """New data sets like the fitted one, each from one draw of the posterior or the `prior`.

        They are `Trips`, `Demonstrations` or `Rankings`; or for a `ModelRun`, dicts of those and
        of arrays by site. Reliabilities that the model integrates out are drawn anew.
        """
        if not (isinstance(draws, Integral) and draws > 0):
            raise InputError(f"draws must be a positive whole number, not {draws!r}")
        check_sampling(None, seed)
        with self._predictive("simulating", seed) as model:
            return [*self._data_sets(model, draws, prior)[1]]

    @exclusive
    def check(
        self,
        statistics: Statistics | None = None,
        draws: int = 200,
        prior: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Do the data look like those that the model makes?

        Args:
            statistics: A function of one data set of `simulate`, or a list or dict of them. Each
                returns a number, or several. By default they suit the kind of data.

        Returns:
            Each statistic as `observed`; its `mean` and 99% interval over the simulations; the
            `tail_probability` of a value as far out on that side; and whether it is `outside`.
        """
        from bayesirl.runs import checks

        check_sampling(draws, seed)
        with self._predictive("a check", seed) as model:
            return checks.check(*self._data_sets(model, draws, prior), statistics)

    @contextmanager
    def _predictive(self, purpose: str, seed: int) -> Iterator[Predictive]:
        import jax

        from bayesirl.compiling import tracing
        from bayesirl.runs.predictive import Predictive

        call = self.model_call(purpose)
        # At the end of a fit the precision is already set, and clearing JAX's caches is slow.
        with tracing(self.needs_code and not jax.enable_x64.value):
            target = self.target_of(call)
            yield Predictive(target, self.latent_draws(target), seed, self._unknown_prior())

    def _unknown_prior(self) -> str:
        """Why the prior of `model_call` may not be the one that was fitted, if so."""
        return ""

    def _data_sets(self, model: Predictive, draws: int, prior: bool) -> tuple[Any, Iterator[Any]]:
        """The real one, and new ones."""
        from bayesirl.runs.data_sets import DataSets

        sets = DataSets(model.target, self._ranked(model.target.call))
        new = map(sets.read, model.replications(draws, prior))
        return self._shown(sets.observed), map(self._shown, new)

    def _ranked(self, call: Call) -> list[Rankings]:
        from bayesirl.models.comparisons import Comparisons

        given = *call.args, *call.kwargs.values()
        return [one.rankings for one in given if isinstance(one, Comparisons)]

    def _shown(self, by_site: dict[str, Any]) -> Any:
        (data,) = by_site.values()
        return data

    def _added(self, seed: int) -> xr.DataTree:
        with self._predictive("the full tree", seed) as model:
            return xr.DataTree.from_dict(model.groups(self.tree))

    @exclusive
    def _to_keep(self) -> xr.DataTree | None:
        fitted = (self.tree[name] for name in ("posterior", "log_likelihood") if name in self.tree)
        size = sum(array.size for node in fitted for array in node.data_vars.values())
        if self.kept is not None or self.call is None or not self._own_model or size > MOST_KEPT:
            return self.kept
        try:
            return self._added(0)
        except Exception as error:  # The user's code must not cost them the fit.
            log.warning("the run is saved without what `full_tree` adds, which raised %r", error)
            return None

    @abstractmethod
    def terms(self) -> dict[str, pd.DataFrame]:
        """For each observed site, the `term_table` of its pointwise log-likelihood."""

    def summary(self, variable: str | None = None) -> pd.DataFrame:
        """The posterior mean, sd and central 90% interval of each element of a variable, or all."""
        posterior = self.tree["posterior"].to_dataset()
        return (
            summaries.of_all(posterior) if variable is None else summaries.of(posterior, variable)
        )

    @property
    def effects(self) -> pd.DataFrame:
        """The `summary` of each weight on a feature, in two sets of columns.

        Those that end in `_per_unit` are for one of the feature's own units, or for being in a
        category. Those that end in `_per_sd` are for one sd of it, and compare across features.
        """
        kept = self.tables.get("feature_scales")
        return effects.effects(
            self.tree, self.summary, self.feature_scales() if kept is None else kept
        )

    def feature_scales(self) -> pd.DataFrame:
        """How each feature was encoded, indexed by the posterior's dimension and the feature.

        `unit` is how many of the feature's own units one step of the encoded column is, and `sd`
        is that column's. A feature that is not listed has NaN in `effects`.
        """
        return effects.scale_table([])

    def save(self, path: folder.PathLike, overwrite: bool = False) -> None:
        """Write the run's folder, atomically. An earlier run is replaced only if asked."""
        self.info["verdict"] = self.verdict
        with folder.writing(path, self.info, overwrite) as root:
            netcdf.write(self.tree, root / "posterior.nc")
            if (kept := self._to_keep()) is not None:
                netcdf.write(kept, root / "predictive.nc")
            (root / "data").mkdir()
            for name, table in self.tables.items():
                table.to_parquet(root / "data" / f"{name}.parquet")
            weights = {"effects": table} if len(table := self.effects) else {}
            for name, table in (self.outputs() | weights).items():
                write_table(table.reset_index(), root / f"{name}.csv")
            for name, text in self.documents().items():
                (root / name).write_text(text, encoding="utf-8")

    def documents(self) -> dict[str, str]:
        """The text of the saved files that are not tables, by name."""
        return {"report.html": self.report()}

    @abstractmethod
    def outputs(self) -> dict[str, pd.DataFrame]:
        """The tables that are saved as CSV files."""

    @abstractmethod
    def report(self) -> str:
        """One self-contained HTML page."""
