"""The posterior's curvature at any point, summed over the prior and the observed sites.

By default a site's part is its Hessian, from differences of its gradient. A distribution may
instead offer its information about its own `natural` parameters, as a sparse root.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from bayesirl.errors import InputError
from bayesirl.inference import gram, jacobian
from bayesirl.inference.curvature import (
    AnyCurvature,
    CorrectedCurvature,
    Curvature,
    DenseCurvature,
)
from bayesirl.inference.target import Target
from bayesirl.kernels.simd import LANES

# Beyond this many parameters, a dense matrix costs more than conjugate gradients do.
DENSE_LIMIT = 5000
# The same, for a few solves with a smooth likelihood.
ROUGH_LIMIT = 1000
# Gradients are differenced across about this many conditional sds.
STEP = 1e-5


def curvature_at(target: Target, z: np.ndarray, rough: bool = False) -> Curvature:
    """A fast curvature takes as known whatever its distribution integrates out.

    A `rough` one is for a few solves, which may not repay a dense factor.
    """
    if not target.sites.informed:
        _check_dense(target, "a Gaussian approximation needs a fast curvature for the likelihood")
        return DenseCurvature(_differences(lambda z: target.value_and_grad(z)[1], z))
    return _from_root(target, z, _root(target, z), rough)


def marginal_curvature(target: Target, z: np.ndarray) -> AnyCurvature:
    """`curvature_at`, with any fast curvature corrected for what it took as known.

    Not knowing the sources' reliability hides the rewards' overall size, and whatever else acts on
    every observation. So it is measured along the directions in which each of those is least known.
    """
    return _measured(target, z, list(target.sites.positions), np.zeros((1, target.size)))


def curvature_for_nuts(target: Target, z: np.ndarray, offsets: np.ndarray) -> AnyCurvature:
    """Corrected only along the overall size and the `hidden_sites`, on average over `offsets`.

    A habit that no trip breaks is bounded on one side only. Steps that suit its whole spread
    diverge at that wall.
    """
    return _measured(target, z, hidden_sites(target, z), offsets)


def hidden_sites(target: Target, z: np.ndarray) -> list[str]:
    """Those of which the fast curvatures say nothing, such as the scale of a reliability prior."""
    if not target.sites.informed:
        return []
    size = len(target.jit(_natural_and_scaling, brief=True)(z)[0])
    pulled = np.asarray(target.jit(_pull, target.small)(z, np.cos(np.arange(size))[:, None]))[0]
    return [name for name, at in target.sites.positions.items() if not pulled[at].any()]


def _measured(target: Target, z: np.ndarray, sites: list[str], offsets: np.ndarray) -> AnyCurvature:
    if not target.sites.informed:
        return curvature_at(target, z)
    root = _root(target, z)
    known = _from_root(target, z, root)
    larger = root.T @ (root @ np.asarray(target.jit(_natural_and_scaling, brief=True)(z)[1]))
    size = np.asarray(target.jit(_pull)(z, larger[:, None]))
    small = sorted((target.sites.positions[name] for name in sites), key=len)
    shared = [i for site in small if len(site) < LANES for i in site][: LANES - 1]
    units = [np.arange(target.size) == i for i in shared]
    return CorrectedCurvature(
        known,
        known.solve(np.vstack([size if size.any() else np.ones(target.size), *units])),
        lambda step: np.mean([target.value_and_grad(at)[1] for at in z + offsets + step], axis=0),
        _prior_precision(target, z),
    )


def _from_root(
    target: Target, z: np.ndarray, root: sparse.csr_array, rough: bool = False
) -> Curvature:
    generic = len(target.sites.informed) < len(target.sites.observed)
    if generic:
        _check_dense(target, "every observed site needs a fast curvature")
    push: Callable[..., Any] = partial(target.jit(_push, target.small), z)
    pull: Callable[..., Any] = partial(target.jit(_pull), z)
    prior, dense = _prior_precision(target, z), target.size <= DENSE_LIMIT
    slopes = jacobian.by_sites(push, target.size, target.sites.positions.values())
    if slopes is None and dense:
        slopes = jacobian.by_columns(push, target.size, np.arange(target.size))
    if slopes is None:
        return gram.by_products(root, push, pull, np.abs(prior))
    few_solves = rough and target.sites.smooth and target.size > ROUGH_LIMIT
    if not dense or (few_solves and prior.ndim == 1 and not generic):
        return gram.by_matrix(root, slopes, np.abs(prior))
    root = root.astype(float)
    if target.sites.smooth:  # Few of its natural parameters' pairs meet, so this order is quicker.
        precision = (root := root @ slopes).T @ root
    else:
        precision = slopes.T @ (root.T @ root) @ slopes
    precision += sparse.diags_array(prior) if prior.ndim == 1 else sparse.csr_array(prior)
    precision = precision.toarray()
    if generic:
        precision += _differences(target.jit(_generic_gradient), z)
    return DenseCurvature(precision)


def _root(target: Target, z: np.ndarray) -> sparse.csr_array:
    """S, where SᵀS is the information about the natural parameters of all the informed sites."""
    parts = target.jit(_information, target.small)(z)
    roots = [finish() for finish in jax.device_get(parts)]
    return roots[0] if len(roots) == 1 else sparse.block_diag(roots, "csr")


def _differences(gradient: Callable[[np.ndarray], Any], z: np.ndarray) -> np.ndarray:
    here, hessian = np.asarray(gradient(z)), np.empty((len(z), len(z)))
    for i, row in enumerate(hessian):
        step = STEP * max(abs(z[i]), 1) / 100
        # The first try shows the parameter's scale, which may be tiny.
        for _ in range(2):
            row[:] = (np.asarray(gradient(z + step * np.eye(1, len(z), i)[0])) - here) / step
            if not (sds := step * abs(row[i]) ** 0.5) > 100 * STEP:
                break
            step *= STEP / sds
    return (hessian + hessian.T) / 2


def _prior_precision(target: Target, z: np.ndarray) -> np.ndarray:
    """Its diagonal if the priors are independent, and else the matrix."""
    diagonal, probe = target.prior_precision(z), np.cos(np.arange(target.size))
    if np.allclose(diagonal * probe, target.prior_times(z, probe), equal_nan=True):
        return diagonal
    _check_dense(target, "their priors must be independent")
    times = partial(target.jit(_prior_times), z)
    return jacobian.by_columns(times, target.size, np.arange(target.size)).toarray()


class TooLarge(InputError):
    """For a Gaussian approximation, though not for NUTS."""


def _check_dense(target: Target, need: str) -> None:
    if target.size > DENSE_LIMIT:
        raise TooLarge(f"beyond {DENSE_LIMIT} parameters, {need}")


def _natural_and_scaling(target: Target, z: Array) -> tuple[Array, Array]:
    found = target.observations(z)
    each = [found[name].distribution for name in target.sites.informed]
    return (
        jnp.concatenate([one.natural for one in each]),
        jnp.concatenate([getattr(one, "scaling", one.natural) for one in each]),
    )


def _natural(target: Target) -> Callable[[Array], Array]:
    return lambda z: _natural_and_scaling(target, z)[0]


def _information(target: Target, z: Array) -> list[Callable[[], sparse.csr_array]]:
    found = target.observations(z)
    return [found[n].distribution.information(found[n].value) for n in target.sites.informed]


def _generic_gradient(target: Target, z: Array) -> Array:
    def potential(z: Array) -> Any:
        found = target.observations(z).items()
        return -sum(one.log_likelihood() for n, one in found if n not in target.sites.informed)

    return jax.grad(potential)(z)


def _jacobian_times(function: Callable[[Array], Array], z: Array, rows: Array) -> Array:
    return jax.vmap(lambda row: jax.jvp(function, (z,), (row,))[1], out_axes=1)(rows)


def _push(target: Target, z: Array, rows: Array) -> Array:
    return _jacobian_times(_natural(target), z, jnp.pad(rows, ((0, LANES - len(rows)), (0, 0))))


def _pull(target: Target, z: Array, columns: Array) -> Array:
    return jax.vmap(jax.vjp(_natural(target), z)[1], 1)(columns)[0]


def _prior_times(target: Target, z: Array, rows: Array) -> Array:
    return _jacobian_times(jax.grad(target.prior_potential), z, rows)
