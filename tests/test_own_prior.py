"""A user's own prior, against stock NUTS and against quadrature."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import bandit, network_of, trips_of
from jax.nn import softplus
from numpyro import sample
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS
from scipy import optimize, special, stats

import bayesirl as bi
from bayesirl.inference.gaussian_check import disagree
from bayesirl.models import Moves, birl

# Four forks in a row, each between a free road and one with a toll.
FORKS = " ".join(f"free{i}:{i}>{i + 1} toll{i}:{i}>{i + 1}" for i in range(4))
NETWORK = network_of(f"in:S>0 {FORKS} out:4>E")
PAID, COUNT = np.array([2, 9, 20, 33]), 40
TRIPS = trips_of(
    NETWORK,
    *(
        " ".join(["in", *(f"{'toll' if t < n else 'free'}{i}" for i, n in enumerate(PAID)), "out"])
        for t in range(COUNT)
    ),
)
# The user's own arrays, which the functions below close over.
BASE, SHAPE = np.full(10, 30.0), np.array([3.0, 1.0, 0.0, -1.5])


def with_tolls(tolls):
    cost = numpyro.deterministic("cost", BASE + jnp.zeros(10).at[2:9:2].set(tolls))
    return Moves.of(-cost[NETWORK.to_link])


def fit(rewards, **options):
    return bi.fit_routes(NETWORK, TRIPS, rewards=rewards, **({"model": "birl"} | options))


def likelihood(tolls):
    """Of each fork, for tolls [..., 4]."""
    return stats.binom.pmf(PAID, COUNT, special.expit(-tolls))


@jax.jit
def shaped(size):
    return size * SHAPE


def heavy_tails(problem):
    size = sample("size", dist.ImproperUniform(constraints.positive, (), ()))
    numpyro.factor("half_cauchy", dist.HalfCauchy(1.0).log_prob(size))
    return with_tolls(shaped(size) + sample("effect", dist.StudentT(2, 0, 0.3).expand([4])))


def dependent(problem):
    level = sample("level", dist.Uniform(-2, 3))
    sample("survey", dist.Normal(level, 0.5), obs=1.0)
    covariance = 0.3 * np.eye(4) + 0.7
    return with_tolls(sample("tolls", dist.MultivariateNormal(level + 0 * SHAPE, covariance)))


def tolls_of(costs):
    return np.asarray(costs, float)[..., 2:9:2] - 30


def stock_nuts(model, trips, **options):
    """In 32 bits, as NumPyro runs by default."""
    problem = bi.Problem.of(trips)
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0), problem, problem.actions, **options)
    return mcmc.get_samples(group_by_chain=True)


def assert_same_moments(ours, theirs):
    """Means and variances of draws [chain, draw, n], within four Monte Carlo standard errors."""
    centre = theirs.mean((0, 1))
    for statistic in lambda x: x, lambda x: (x - centre) ** 2:
        pair = statistic(ours), statistic(theirs)
        error = np.sqrt(sum(x.var((0, 1)) / effective_sample_size(x) for x in pair))
        assert (abs(pair[0].mean((0, 1)) - pair[1].mean((0, 1))) < 4 * error).all()


@pytest.fixture
def no_collection():
    """JAX's stale conversions go when their traces are collected, which would hide them."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "inference"), [(heavy_tails, None), (dependent, "nuts")])
def test_a_fit_agrees_with_stock_nuts_run_after_it(prior, inference, no_collection):
    run = fit(prior, inference=inference)
    theirs = stock_nuts(birl, TRIPS, rewards=prior)["cost"]
    assert run.converged and run.info["settings"]["inference"] == "nuts"
    assert_same_moments(tolls_of(run.tree["posterior"]["cost"]), tolls_of(theirs))


@pytest.mark.slow
def test_so_does_a_fit_to_an_mdp(no_collection):
    def cauchy(problem):
        gaps = sample("beta", dist.Cauchy(SHAPE[1:], 0.2))
        return Moves.of(numpyro.deterministic("reward", jnp.append(0, gaps)))

    trips = bandit(np.repeat([0, 1, 2, 3], [8, 4, 9, 12]))
    run = bi.fit_mdp(trips, rewards=cauchy, model="birl")
    assert run.converged
    theirs = np.asarray(stock_nuts(birl, trips, rewards=cauchy)["beta"], float)
    assert_same_moments(run.tree["posterior"]["beta"].values.astype(float), theirs)


def test_a_prior_that_suits_a_gaussian_gets_one():
    covariance = 0.3 * np.eye(4) + 0.7
    run = fit(lambda _: with_tolls(sample("tolls", dist.MultivariateNormal(SHAPE, covariance))))
    assert run.converged and run.info["settings"]["inference"] == "laplace"
    found = tolls_of(run.tree["posterior"]["cost"])[0]
    tolls = np.random.default_rng(0).multivariate_normal(SHAPE, covariance, 200_000)
    weights = likelihood(tolls).prod(1)
    mean = np.average(tolls, 0, weights)
    sd = np.sqrt(np.average((tolls - mean) ** 2, 0, weights))
    assert (abs(found.mean(0) - mean) < 0.25 * sd).all()
    np.testing.assert_allclose(found.std(0), sd, rtol=0.15)


def funnel(problem):
    scale = sample("scale", dist.HalfNormal(1.0))
    return with_tolls(SHAPE + sample("effect", dist.Normal(0, scale).expand([4])))


def spike(problem):
    return with_tolls(SHAPE + sample("effect", dist.Laplace(0, 0.05).expand([4])))


def two_modes(problem):
    return with_tolls(SHAPE * sample("root", dist.Normal(0.1, 1)) ** 2)


@pytest.mark.parametrize(
    ("prior", "fault"),
    [(funnel, "far from Gaussian"), (spike, "'effect' is far"), (two_modes, "more than one mode")],
)
def test_a_gaussian_that_is_badly_wrong_has_not_converged(prior, fault):
    with pytest.warns(bi.ConvergenceWarning, match=fault):
        assert not fit(prior, inference="laplace", draws=20).converged


def test_marginals_disagree_when_shifted_narrow_or_wide():
    exact, draws = np.random.default_rng(0).normal(size=(2, 1000, 30))
    assert not disagree(draws, exact) and not disagree(0 * draws, 0 * exact)
    for changed in draws[:, 0] + 0.7, draws[:, 0] / 2, draws[:, 0] * 2, draws[:, 0] * np.nan:
        assert disagree(np.column_stack([changed, draws[:, 1:]]), exact)


@pytest.mark.parametrize("options", [{"beta": 20}, {"inference": "em"}])
def test_names_mean_nothing(options, tmp_path):
    def awkward(problem):
        with numpyro.plate("link", 3):
            sample("a/b", dist.Normal(0, 1).expand([2, 3]))
            numpyro.deterministic("actions", 1.0)
        numpyro.deterministic("link", 2.0)
        return with_tolls(SHAPE * sample("beta", dist.Normal(1.0, 0.1)))

    run = fit(awkward, model="rbirl", draws=200, **options)
    size = np.linspace(0.5, 1.5, 101)
    if "beta" in options:
        # At β = 20 nearly every α is 1.
        weights = stats.norm(1, 0.1).pdf(size) * likelihood(np.outer(size, SHAPE)).prod(1)
        mean = np.average(size, weights=weights)
        assert run.summary("beta")["mean"].item() == pytest.approx(mean, abs=4 * 0.1 / 200**0.5)
        assert (run.tree["moves"]["beta"] == 20).all()
    else:
        learned = run.tree["posterior"]["reliability_beta"].values.ravel()
        np.testing.assert_array_equal(run.tree["moves"]["beta"], learned)
        assert abs(run.summary("beta")["mean"].item() - 1) < 0.2 < abs(learned.mean() - 1)
    run.save(tmp_path / "run")
    posterior = bi.load(tmp_path / "run").tree["posterior"]
    assert posterior["a.b"].dims[2:] == ("a.b_dim_0", "link_")
    assert (posterior["actions"] == 1).all() and (posterior["link__"] == 2).all()
    assert list(run.costs.index) == list(NETWORK.links.index)


def test_a_param_in_the_rewards_maximises_the_likelihood_within_its_constraint():
    def prior(problem):
        k = numpyro.param("k", 0.2)
        capped = numpyro.param("capped_sd", 0.1, constraint=constraints.interval(0, 0.5))
        tolls = jnp.append(capped, k * SHAPE[1:]) + sample("capped", dist.Normal(0, 0.001))
        return with_tolls(tolls)

    found = fit(prior, draws=20).info["scales"]
    best = optimize.minimize_scalar(lambda k: -likelihood(k * SHAPE)[1:].prod(), (0.5, 1.5)).x
    assert found["k"] == pytest.approx(best, abs=0.05)  # A quarter of its standard error.
    assert 0.49 < found["capped_sd"] <= 0.5


@pytest.mark.parametrize(
    ("family", "oracle"), [(dist.Normal, stats.norm), (dist.Laplace, stats.laplace)]
)
def test_a_priors_scale_maximises_the_marginal_likelihood_around_any_mean(family, oracle):
    def prior(problem):
        scale = numpyro.param("toll_sd", 0.3, constraint=constraints.positive)
        return with_tolls(sample("toll", family(3.0, scale).expand([4])))

    grid = np.linspace(-8, 14, 2201)[:, None]

    def log_marginal(scale):
        return np.log((oracle(3, scale).pdf(grid) * likelihood(grid)).sum(0)).sum()

    run = fit(prior)
    peak = max(map(log_marginal, np.geomspace(0.3, 10, 200)))
    assert run.converged and log_marginal(run.info["scales"]["toll_sd"]) > peak - 0.1


def after(site):
    """A sound prior, but for what `site` does first."""
    return lambda _: (site(), with_tolls(SHAPE * sample("size", dist.Normal(1, 1))))[1]


def subsampled():
    with numpyro.plate("some", 10, subsample_size=2):
        sample("x", dist.Normal())


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (after(lambda: sample("on", dist.Bernoulli(0.5))), "'on' is discrete"),
        (after(lambda: numpyro.deterministic("size", 1.0)), "two sites named 'size'"),
        (after(lambda: numpyro.param("idle", 1.0)), "'idle'.*does not depend"),
        (after(lambda: numpyro.param("s", -1.0, constraint=constraints.positive)), "'s'.*outside"),
        (after(subsampled), "'some' is subsampled"),
        (lambda _: with_tolls(numpyro.param("k", 1.0)), "no `numpyro.sample`.*'k"),
        (lambda _: with_tolls(-40 - sample("x", dist.HalfNormal())), "may not be positive"),
        (lambda state, action: 0.0, "function of the problem.*TypeError"),
        (lambda _: jnp.zeros(3), "must return `Moves"),
        (lambda _: Moves.of(-BASE), r"each of the 16 turns.*\(10,\)"),
        (
            lambda _: Moves.of(-softplus(sample("cost", dist.Normal())) * jnp.ones(16)),
            "each of the 10 links",
        ),
        (bi.models.FeatureCosts, "must be a prior"),
        (BASE, "must be a prior"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_cause(rewards, message):
    with pytest.raises(bi.InputError, match=message):
        fit(rewards)
