"""What every fitted run has: a posterior, a verdict on it, and a folder."""

import json
import logging
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bayesirl.data.tables import write_table
from bayesirl.errors import ConvergenceWarning, InputError, check_choice
from bayesirl.inference.posterior import Posterior
from bayesirl.inference.target import Call, Target
from bayesirl.runs import effects, folder, verdict
from bayesirl.runs.contents import NEEDS
from bayesirl.runs.migrations import to_format_3
from bayesirl.runs.tree import by_site, restored

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parents[1]
PACKAGES = "bayesirl", "jax", "numpyro", "numpy", "arviz-stats"


@dataclass(frozen=True, eq=False, repr=False)
class Run(ABC):
    """A fit.

    Attributes:
        tree: The ArviZ tree.
        info: Settings, seed, package versions and the verdict, as in `run.json`.
        tables: The data that it was fitted to, and that it needs in order to stand alone.
        call: The model and its arguments, if they are at hand. A folder holds no code.
    """

    tree: xr.DataTree
    info: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    call: Call | None = None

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
        with folder.reading(path, "posterior.nc") as file:
            # h5netcdf prints a traceback of its own if it is the first to find the root damaged.
            with h5py.File(file) as opened:
                dict(opened.attrs)
            tree = xr.load_datatree(file, engine="h5netcdf")
            if missing := [group for group in NEEDS[info["kind"]].groups if group not in tree]:
                raise ValueError(f"it has no group {missing[0]!r}")
        stored = (Path(name).stem for name in info.pop("files") if name.endswith(".parquet"))
        tables = folder.read_tables(path, stored)
        if info.pop("format_version") < 3:
            to_format_3(tree, info, tables)
        info.pop("sha256", None)
        run = cls(tree, info, tables)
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

    @abstractmethod
    def terms(self) -> dict[str, pd.DataFrame]:
        """For each observed site, the `term_table` of its pointwise log-likelihood."""

    def summary(self, variable: str | None = None) -> pd.DataFrame:
        """The posterior mean, sd and central 90% interval of each element of a variable, or all."""
        if variable is None:
            names = map(str, self.tree["posterior"].data_vars)
            return pd.concat([self._labelled_summary(name) for name in names]).rename_axis(
                "variable"
            )
        check_choice("the variable", variable, list(self.tree["posterior"].data_vars))
        values, over = self.tree["posterior"][variable].astype(float), ["chain", "draw"]
        lower, upper = (
            values.quantile(p, over, skipna=False).drop_vars("quantile") for p in (0.05, 0.95)
        )
        columns = {
            "mean": values.mean(over),
            "sd": values.std(over),
            "lower": lower,
            "upper": upper,
        }
        table = xr.Dataset(columns)
        return (table if table.dims else table.expand_dims(name=[variable])).to_dataframe()

    def _labelled_summary(self, name: str) -> pd.DataFrame:
        table = self.summary(name)
        if self.tree["posterior"][name].ndim == 2:
            return table
        labels = table.index.to_frame().astype("str").to_numpy()
        return table.set_axis([f"{name}[{', '.join(label)}]" for label in labels])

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
            # In memory first, because HDF5 does not survive a full disk.
            (root / "posterior.nc").write_bytes(self.tree.to_netcdf(engine="h5netcdf"))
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
