"""A small city with planted bad trips, fitted and set against the truth."""

import numpy as np

from bayesirl.envs.simulate import TripSimulator, make_city
from bayesirl.experiments.metrics import auc
from bayesirl.fitting.fit_trips import fit_routes
from bayesirl.planning.roads import length_ratio
from bayesirl.runs.route_run import RouteRun

SHOWN = ["p_anomalous", "p_detour", "p_wander", "excess_metres", "left_at", "truth"]


def demo(seed: int = 0) -> tuple[RouteRun, str]:
    """The run, and an account of what it found."""
    network, truth = make_city(seed=seed)
    trips, kinds = TripSimulator(network, truth, min_links=8, seed=seed).trips(600)
    run = fit_routes(network, trips, seed=seed)

    costs, found, honest = run.costs, run.trips.assign(truth=kinds), kinds == "honest"
    flagged = found["p_anomalous"] > 0.5
    covered = ((costs["lower"] <= truth) & (truth <= costs["upper"])).mean()
    worst = found.nsmallest(8, "reliability")[SHOWN].round(2).reset_index().to_string(index=False)
    detours, vacant = ((kinds == kind).sum() for kind in ("detour", "vacant"))
    misfit = "\n\nThe planted trips are of a narrower range than the model's, hence this verdict:"
    return run, (
        f"A city of {network.n_links} links and {len(trips)} trips, with {detours} detours and "
        f"{vacant} vacant trips planted.\n\n"
        f"Link costs: correlation with the truth {np.corrcoef(costs['mean'], truth)[0, 1]:.2f}; "
        f"the 90% intervals cover {covered:.0%} of true costs.\n"
        f"Bad trips: AUC {auc(found['reliability'], honest):.3f}, "
        f"against {auc(-length_ratio(trips), honest):.3f} for length over shortest length.\n"
        f"Flagged: {(flagged & ~honest).sum()} of {(~honest).sum()} planted trips, "
        f"and {(flagged & honest).sum()} of {honest.sum()} honest ones.\n\n"
        f"The least reliable trips:\n{worst}{misfit if run.describes_data is False else ''}"
    )
