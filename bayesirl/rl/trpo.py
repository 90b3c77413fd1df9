"""One step of trust region policy optimisation (Schulman and others, 2015)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from bayesirl.rl.policy import Actor

DAMPING = 0.1
ITERATIONS = 15
BACKTRACKS = 10
# The curvature is measured on one step in this many.
THINNING = 4
# No step's divergence may pass this many times `max_kl`. A limit on the mean alone would let an
# update wreck the policy in states that are rare, such as those at the start of an episode.
WORST_STEP = 10


class Experience(NamedTuple):
    """Steps from the policy that is to be improved. `weight` sums to one, and is 0 at a reset."""

    x: Array
    draw: Array
    advantage: Array
    weight: Array


def divergence(p: dist.Distribution, q: dist.Distribution) -> Array:
    """KL(p ‖ q) for each step."""
    if isinstance(p, dist.CategoricalLogits):
        log_p, log_q = jax.nn.log_softmax(p.logits), jax.nn.log_softmax(q.logits)
        return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)
    return dist.kl_divergence(p, q)


def fisher_product(actor: Actor, x: Array, weight: Array) -> Callable[[Array], Array]:
    """v ↦ Fv, where F is the Hessian of the mean divergence from `actor` in its flat weights."""
    flat, unravel = ravel_pytree(actor)
    before, push = jax.linearize(lambda w: unravel(w)(x), flat)
    pull = jax.linear_transpose(push, flat)
    _, bend = jax.linearize(jax.grad(lambda after: weight @ divergence(before, after)), before)
    return lambda v: pull(bend(push(v)))[0]


def trpo_step(
    actor: Actor, experience: Experience, max_kl: float, entropy: float
) -> tuple[Actor, Array]:
    """The natural gradient step, cut back until it gains within `max_kl`; and its divergence."""
    x, draw, advantage, weight = experience
    flat, unravel = ravel_pytree(actor)
    before = actor(x)

    def gain_and_kl(w: Array) -> tuple[Array, Array]:
        after = unravel(w)(x)
        ratio = jnp.exp(after.log_prob(draw) - before.log_prob(draw))
        gain = ratio * advantage + entropy * after.entropy()
        return weight @ gain, divergence(before, after) * (weight > 0)

    (start, _), gradient = jax.value_and_grad(gain_and_kl, has_aux=True)(flat)
    fisher = fisher_product(actor, x[::THINNING], THINNING * weight[::THINNING])
    direction, _ = cg(lambda v: fisher(v) + DAMPING * v, gradient, maxiter=ITERATIONS)
    full = direction * jnp.sqrt(2 * max_kl / (direction @ fisher(direction)))

    def shorter(state: tuple[Array, ...]) -> tuple[Array, ...]:
        tries = state[0] + 1
        gain, each = gain_and_kl(flat + 0.8**tries * full)
        within = (weight @ each <= max_kl) & (each.max() <= WORST_STEP * max_kl)
        return tries, (gain > start) & within, weight @ each

    first: tuple[Array, ...] = jnp.array(-1), jnp.array(False), jnp.zeros_like(start)
    tries, good, kl = lax.while_loop(lambda s: ~s[1] & (s[0] < BACKTRACKS), shorter, first)
    return unravel(jnp.where(good, flat + 0.8**tries * full, flat)), jnp.where(good, kl, 0)
