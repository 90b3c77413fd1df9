"""From any target to its posterior: a Gaussian if that passes its tests, and else NUTS."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesirl.errors import InputError
from bayesirl.inference import laplace
from bayesirl.inference.curvature import Gaussian
from bayesirl.inference.draws import over_draws
from bayesirl.inference.gaussian_check import disagree, examine, misfit, stiffness
from bayesirl.inference.information import DENSE_LIMIT, TooLarge, curvature_for_nuts
from bayesirl.inference.laplace import Approximation
from bayesirl.inference.params import DRAWS, Params, free_params
from bayesirl.inference.posterior import CHAINS, Posterior, from_nuts
from bayesirl.inference.refine import refined
from bayesirl.inference.starts import starting_points
from bayesirl.inference.target import Target

log = logging.getLogger(__name__)

# Up to so many parameters and observations, NUTS settles any doubt about a Gaussian.
QUICK = 300, 50_000
# Up to so many, it takes the place of one that has failed. Beyond them that could take hours.
FEASIBLE = DENSE_LIMIT, 200_000
# Fewer could not pass NUTS's diagnostics.
NUTS_DRAWS = 1000


@dataclass(frozen=True)
class Method:
    """How to fit a target.

    Attributes:
        inference: `nuts`, `svi`, or the name of a Gaussian; None leaves the choice to the tests.
        draws: How many to keep. The default depends on the size.
        guide: For `svi`.
        search: Finds the Gaussian from a target and a seed, in place of `laplace.approximate`.
        familiar: Whether the prior is known to give one mode, and to need no params fitted. The
            Gaussian's own probes are then its only test.
        biased: Whether the search is known to miss the posterior, and is not to be judged on that.
    """

    inference: str | None = None
    draws: int | None = None
    seed: int = 0
    guide: Callable[..., Any] | None = None
    search: Callable[[Target, int], Approximation] | None = None
    familiar: bool = False
    biased: bool = False

    def draws_for(self, parameters: int) -> int:
        few = self.inference != "nuts" and parameters > DENSE_LIMIT
        return self.draws or (1000 if not few else 200 if parameters <= 100_000 else 96)


class Attempt(NamedTuple):
    """A Gaussian, and what its tests found.

    Attributes:
        target: As it was before any search.
        found: None if the search broke down.
        close: Whether it can stand for the posterior. Between that and a `fault` it is in doubt.
        starts: Where NUTS's chains begin, if they are not to begin from the Gaussian.
    """

    target: Target
    found: Approximation | None
    close: bool
    fault: str
    starts: np.ndarray | None = None
    params: Params | None = None


def infer(target: Target, method: Method) -> Posterior:
    draws = method.draws_for(target.size)
    if method.guide:
        from bayesirl.inference.svi import from_guide  # Optax and ArviZ are slow to import.

        return from_guide(starting_points(target, method.seed)[0], method.guide, draws, method.seed)
    attempt = try_gaussian(target, method)
    if method.inference == "nuts":
        return _by_nuts(attempt, draws, method.seed)
    if method.inference is None and needs_nuts(attempt):
        log.info("%s, so NUTS is used", attempt.fault or "a Gaussian may not suit this posterior")
        return _by_nuts(attempt, max(draws, NUTS_DRAWS), method.seed)
    found, fault = attempt.found, attempt.fault
    in_doubt = not (attempt.close or fault or method.familiar or method.biased)
    if found and in_doubt and _within(target, QUICK):
        found, fault = _compared_with_nuts(attempt, found, method)
    if not found:
        raise InputError(f'{fault}; use inference="nuts"')
    posterior = found.sample(method.inference or "laplace", draws, method.seed)
    measured = {"stiffness": stiffness(found)} if found.probes else {}
    problems = posterior.problems + [fault] * bool(fault)
    return replace(posterior, problems=problems, diagnostics=posterior.diagnostics | measured)


def needs_nuts(attempt: Attempt) -> bool:
    limits = FEASIBLE if attempt.fault else QUICK
    return not attempt.close and (attempt.found is None or _within(attempt.target, limits))


def _within(target: Target, limits: tuple[int, int]) -> bool:
    return target.size <= limits[0] and target.sites.observations <= limits[1]


def _search(method: Method) -> Callable[[Target, int], Approximation]:
    return method.search or partial(laplace.approximate, at_mode=method.inference == "mode")


def try_gaussian(target: Target, method: Method) -> Attempt:
    if method.familiar:
        found, fault = _tested(target, method)
        return Attempt(target, found, not fault and not (found.probes and found.problems), fault)

    target, starts = starting_points(target, method.seed)
    params = Params(target, starts) if free_params(target) else None
    with np.errstate(all="ignore"):
        try:
            fitted, settled = params.maximise(target) if params else (target, True)
            found, unfit = _tested(fitted, method)
            close, fault, rival = examine(found, starts, method.seed)
        except TooLarge as error:
            return Attempt(target, None, False, str(error), starts, params)
        except InputError:
            raise
        except ValueError, FloatingPointError:  # A curvature that is not finite, or is singular.
            return Attempt(target, None, False, "no Gaussian could be fitted", starts, params)
    if params and not settled:
        found = replace(found, problems=[*found.problems, _unsettled(params)])
    if rival is not None:
        starts = np.array([found.gaussian.centre, rival] * (CHAINS // 2))
    close = close and not (found.problems or unfit)
    return Attempt(target, found, close, fault or unfit, starts if fault else None, params)


def _tested(target: Target, method: Method) -> tuple[Approximation, str]:
    """The search's Gaussian, refined if its probes show a fault; and any fault that is left."""
    found = _search(method)(target, method.seed)
    if fault := misfit(found):
        found, mended = refined(found)
        fault = misfit(found) if mended else fault
    return found, fault


def nuts_frame(found: Approximation, seed: int) -> Gaussian:
    """The Gaussian that whitens the posterior for NUTS."""
    centre = found.gaussian.centre
    if not found.target.sites.informed or "refinements" in found.diagnostics:
        return found.gaussian
    return Gaussian(
        centre, curvature_for_nuts(found.target, centre, found.gaussian.offsets(seed, 4))
    )


def _by_nuts(attempt: Attempt, draws: int, seed: int) -> Posterior:
    """Exact draws, under params that are checked against such draws."""
    target, found, close, _, starts, params = attempt
    if found and starts is None:
        posterior = from_nuts(found.target, nuts_frame(found, seed), draws, seed)
    else:
        assert starts is not None
        target = found.target if found and not params else target
        if params:  # They were fitted to a Gaussian that means nothing.
            target = params.maximise_by_nuts(target, starts[0], seed)[0]
        posterior = from_nuts(target, starts[:CHAINS], draws, seed)

    settled = True
    if params and not close:
        target, settled = params.step_from_draws(posterior.target, posterior.thinned(DRAWS))
        if not settled:
            target, settled = params.maximise_by_nuts(target, posterior.z[0, -1], seed)
            posterior = from_nuts(target, posterior.z[:, -1], draws, seed)
    if posterior.problems and starts is None and not close:
        posterior = from_nuts(posterior.target, posterior.z[:, -1], draws, seed)
    if params and not settled:
        return replace(posterior, problems=[*posterior.problems, _unsettled(params)])
    return posterior


def _compared_with_nuts(
    attempt: Attempt, found: Approximation, method: Method
) -> tuple[Approximation, str]:
    """The Gaussian under the params that NUTS settles on, and any fault that NUTS shows in it."""
    log.info("checking the Gaussian against NUTS")
    exact = _by_nuts(attempt, NUTS_DRAWS, method.seed)
    if exact.problems:
        return found, "the Gaussian could not be confirmed"
    if exact.target is not found.target:
        found = _search(method)(exact.target, method.seed)
    ours, theirs = (
        over_draws(exact.target.jit(Target.values), z, "comparing")
        for z in (
            found.sample("", NUTS_DRAWS, method.seed).z[0],
            exact.z.reshape(-1, exact.target.size),
        )
    )
    wrong = ", ".join(repr(name) for name in ours if disagree(ours[name], theirs[name]))
    return found, wrong and f"the Gaussian is far from NUTS for {wrong}"


def _unsettled(params: Params) -> str:
    return f"the search for the params {', '.join(map(repr, params.names))} had not settled"
