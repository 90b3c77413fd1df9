"""Are the intervals and `p_anomalous` calibrated?"""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpyro import handlers

from bayesirl.data.trips import Trips
from bayesirl.envs.reward_field import RewardField
from bayesirl.envs.simulate import TripSimulator, make_city
from bayesirl.experiments.runner import Cell, run_cells
from bayesirl.fitting.fit_trips import fit_routes
from bayesirl.inference.calibration import Calibration, calibrate
from bayesirl.inference.strategy import Method
from bayesirl.models.batches import Arranger
from bayesirl.models.behaviour_paths import log_weights
from bayesirl.models.behaviours import DIRECT, new_trips
from bayesirl.models.demonstrations import rbirl
from bayesirl.models.preferences import Items, last_layer
from bayesirl.models.reliability import ANOMALOUS
from bayesirl.models.road_mixture import mixture
from bayesirl.planning.problem import Problem
from bayesirl.planning.walks import Walks


def small_city() -> tuple[Callable[..., None], Problem]:
    """The default RBIRL model, at the decisions of 100 trips on 24 links."""
    network, costs = make_city(3)
    return rbirl, Problem.of(TripSimulator(network, costs, min_links=3).trips(100, bad=0)[0])


def linear_pairs() -> tuple[Callable[..., None], Items]:
    """Linear GR-IRL with ties and a known noise field, on 300 pairs."""
    field = RewardField()
    episodes = field.episodes(200)
    layout, x = Arranger(field.pairs(episodes, 300)).layout(), episodes.features
    columns = np.column_stack([x, x**2, x.prod(1), field.noise(x) ** 2])
    running = np.cumsum(np.pad(columns, ((1, 0), (0, 0))), axis=0)
    sums = running[layout.span[:, 1]] - running[layout.span[:, 0]]
    return partial(last_layer, prior_sd=0.3, ties=True), Items(
        sums[:, :-1], sums[:, -1], layout.slots
    )


PROBLEMS: dict[str, Callable[[], Any]] = {"gr-irl": linear_pairs, "rbirl": small_city}


def flags(cities: int, seed: int) -> dict[str, np.ndarray]:
    """RBIRL's `p_anomalous`, beside the truth, for trips whose α is from the prior."""
    rng, stated, true = np.random.default_rng(seed), [], []
    for city in rng.integers(2**31, size=cities).tolist():
        network, costs = make_city(6, city)
        simulator = TripSimulator(network, costs, 2, city)
        alpha = np.exp(-(rng.laplace(0, 0.4, 1000) ** 2))
        trips = Trips(network, [str(i) for i in range(1000)], [*map(simulator.honest, alpha)])
        stated.append(
            fit_routes(network, trips, model="rbirl", draws=200, seed=city).trips["p_anomalous"]
        )
        true.append(alpha < ANOMALOUS)
    return {"stated": np.concatenate(stated), "true": np.concatenate(true)}


def mixture_flags(cities: int, seed: int, trips: int = 1000) -> dict[str, np.ndarray]:
    """The same for the mixture, on trips from a draw of its prior in which many are bad."""
    rng, stated, true = np.random.default_rng(seed), [], []
    for city in rng.integers(2**31, size=cities).tolist():
        network, costs = make_city(6, city)
        problem = Problem.of(TripSimulator(network, costs, 4, city).trips(trips, bad=0)[0])
        fixed = {"rate": 2.0, "anomaly_odds": np.full(6, -3.0)}
        model = handlers.trace(handlers.seed(handlers.substitute(mixture, fixed), city))
        paths = model.get_trace(problem, problem.actions)["actions"]["fn"]
        weights, shares = np.asarray(log_weights(network, paths.costs), float), paths.log_share
        *walks, which = new_trips(
            problem, paths.behaviours, weights[None], np.asarray(shares), city
        )
        # A trip must have two links, so those that stop where they begin are left out.
        kept = np.flatnonzero(walks[1] > 1)
        run = fit_routes(network, Walks(problem, *walks).trips().take(kept), draws=200, seed=city)
        stated.append(run.trips["p_anomalous"])
        true.append([paths.behaviours[i].name != DIRECT for i in which[kept]])
    return {"stated": np.concatenate(stated), "true": np.concatenate(true)}


def flag_table(stated: np.ndarray, true: np.ndarray) -> pd.DataFrame:
    trips = pd.DataFrame({"stated": stated, "observed": true, "se": stated * (1 - stated)})
    bins = trips.groupby(pd.cut(stated, [-0.001, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]))
    table = bins.mean().assign(trips=bins.size()).rename_axis("p_anomalous")
    return table.assign(se=np.sqrt(table["se"] / table["trips"]))


def _save_ranks(out: Path, model: str, inference: str, **settings: Any) -> None:
    # The priors are the library's own, so each fit is tested as `fit_routes` tests it.
    method = Method(None if inference == "default" else inference, familiar=True)
    found = calibrate(*PROBLEMS[model](), inference=method, **settings)
    np.savez(out / "arrays.npz", allow_pickle=False, **found.ranks)


def _save_flags(out: Path, cities: int, seed: int) -> None:
    np.savez(out / "arrays.npz", allow_pickle=False, **flags(cities, seed))


def run(
    out: Path,
    simulations: int = 200,
    seed: int = 0,
    scheduler: str | None = None,
    workers: int | None = None,
) -> str:
    """Write the ranks, their summaries and a plot to a folder; returns the summaries as text."""
    root = f"cells/calibration-{simulations}/seed-{seed}"
    ranked = {
        (model, inference): Cell(
            f"{root}/{model}-{inference}",
            partial(
                _save_ranks, model=model, inference=inference, simulations=simulations, seed=seed
            ),
        )
        for model, inference in product(PROBLEMS, ("default", "nuts"))
    }
    flagged = Cell(
        f"{root}/flags", partial(_save_flags, cities=max(simulations // 40, 1), seed=seed)
    )
    run_cells([*reversed(ranked.values()), flagged], out, scheduler, workers)

    def saved(cell: Cell) -> dict[str, np.ndarray]:
        with np.load(out / cell.name / "arrays.npz") as arrays:
            return dict(arrays)

    results = {key: Calibration(saved(cell)) for key, cell in ranked.items()}
    summary = pd.concat(
        {k: found.summary() for k, found in results.items()}, names=["model", "inference"]
    )
    table = flag_table(**saved(flagged))
    summary.to_csv(out / "coverage.csv")
    table.to_csv(out / "p_anomalous.csv")
    _plot(results, table).savefig(out / "calibration.png", dpi=90)
    return f"{summary.round(3).to_string()}\n\n{table.round(3).to_string()}"


def _plot(results: dict[tuple[str, str], Calibration], table: pd.DataFrame) -> Figure:
    figure = Figure((12, 2.8), layout="constrained")
    *panels, last = figure.subplots(1, len(results) + 1)
    for axes, ((model, inference), found) in zip(panels, results.items(), strict=True):
        name = "cost" if model == "rbirl" else "weight"
        axes.hist(found.ranks[name].ravel(), np.arange(0, 41, 2), density=True)
        axes.axhline(1 / 40, color="black", linewidth=1)
        axes.set(title=f"{model}, {inference}", xlabel=f"rank of the true {name}", yticks=[])
    last.plot([0, 1], [0, 1], color="black", linewidth=1)
    last.errorbar(table["stated"], table["observed"], 2 * table["se"], fmt="o", markersize=4)
    last.set(xlabel="p_anomalous", ylabel="share truly anomalous")
    return figure
