"""Fit any NumPyro model."""

import inspect
import math
import reprlib
from annotationlib import Format
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

from bayesirl.compiling import tracing
from bayesirl.errors import InputError, check_choice, check_sampling
from bayesirl.fitting import results
from bayesirl.fitting.memory import check_memory, refuse_beyond_memory
from bayesirl.forking import exclusive
from bayesirl.inference.strategy import Method, infer
from bayesirl.inference.target import Call, Target


@exclusive
def fit(
    model: Callable[..., Any],
    /,
    *args: Any,
    inference: Literal["laplace", "mode", "nuts"] | None = None,
    guide: Callable[..., Any] | None = None,
    draws: int | None = None,
    seed: int = 0,
    coords: Mapping[str, Sequence[Any]] | None = None,
    **kwargs: Any,
) -> Any:
    """Fit `model(*args, **kwargs)`, a NumPyro model whose latent sites are continuous.

    Args:
        inference: By default a Gaussian approximation if it passes its tests, and else NUTS.
            `laplace` keeps the Gaussian, `mode` leaves that at the mode, and `nuts` is exact.
        guide: A NumPyro guide, or a class of automatic guides, to fit by SVI instead.
        draws: How many posterior draws to keep. NUTS takes more if its diagnostics need them.
        seed: The same seed gives the same run.
        coords: The labels along each of some plates.

    Returns:
        A `RouteRun` or an `MDPRun` if all that the model observes is the `Choices` of some trips,
        and it records their `cost` or `reward`. Otherwise a `ModelRun`.

    Raises:
        InputError: For a model that cannot be fitted. A fit that does not converge warns instead,
            and says so in `converged` and in its files.
    """
    if not callable(model):
        raise InputError(f"the model must be a NumPyro model function, not {reprlib.repr(model)}")
    given = {"inference": inference, "guide": guide, "draws": draws, "seed": seed or None}
    # Its annotations may name types that were imported only for a type checker.
    own = inspect.signature(model, annotation_format=Format.FORWARDREF).parameters
    for name, value in (given | {"coords": coords}).items():
        if value is not None and name in own:
            raise InputError(
                f"`{name}` is an argument of both the model and `fit`; bind the model's with "
                "`functools.partial`, and wrap that in a function without it"
            )
    check_choice("inference", inference, ("laplace", "mode", "nuts", None))
    check_sampling(draws, seed)
    if guide is not None and (inference or not callable(guide)):
        raise InputError("`guide` must be a NumPyro guide, and takes the place of `inference`")
    return fit_call(Call(model, args, kwargs), Method(inference, draws, seed, guide), coords)


def fit_call(
    call: Call,
    method: Method,
    coords: Mapping[str, Sequence[Any]] | None = None,
    settings: dict[str, Any] | None = None,
    check: Callable[[Target], None] | None = None,
    model_key: Hashable = None,
) -> Any:
    """`fit`, with `settings` to record, and a `check` of the model before the search begins.

    `model_key` is as for `Target.of`.
    """
    function = getattr(call.model, "func", call.model)
    name = getattr(function, "__name__", type(function).__name__)
    settings = settings or {"model": f"{name}()", "function": name}
    settings["asked"] = {"inference": method.inference}
    with tracing(own=not method.familiar):
        target = Target.of(call, model_key)
        if check:
            check(target)
        labels = results.coordinates(target, coords or {})
        draws, problem = method.draws_for(target.size), results.problem_of(target)
        if problem:
            check_memory(problem, draws, target)
        else:
            kept = sum(map(math.prod, target.sites.shapes.values())) + target.sites.observations
            refuse_beyond_memory({"lower `draws`": draws * (16 * target.size + 8 * kept)})
        posterior = infer(target, method)
        settings |= {"inference": posterior.method}
        return results.run_of(posterior, problem, labels, settings, method.seed)
