"""Models with discrete latent sites, as NumPyro's examples and the Stan user's guide write them."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.ops.indexing import Vindex

PARALLEL = {"enumerate": "parallel"}


def mixture(y, a=2.0):
    """Two known components, so that the weight's posterior is a single integral."""
    weight = numpyro.sample("weight", dist.Beta(a, 2))
    with numpyro.plate("data", len(y)):
        z = numpyro.sample("z", dist.Categorical(jnp.stack([1 - weight, weight])), infer=PARALLEL)
        numpyro.sample("y", dist.Normal(jnp.array([-1.0, 2.0])[z], 1), obs=y)


def gaussian_mixture(y):
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(3)))
    with numpyro.plate("components", 3):
        locs = numpyro.sample("locs", dist.Normal(jnp.array([-3.0, 0, 3]), 1))
        scales = numpyro.sample("scales", dist.LogNormal(0, 0.5))
    with numpyro.plate("data", len(y)):
        z = numpyro.sample("z", dist.Categorical(weights))
        numpyro.sample("y", dist.Normal(locs[z], scales[z]), obs=y)


def change_point(counts, rate=0.5):
    early = numpyro.sample("early", dist.Exponential(rate))
    late = numpyro.sample("late", dist.Exponential(rate))
    year = numpyro.sample("year", dist.DiscreteUniform(1851, 1850 + len(counts)))
    means = jnp.where(1851 + jnp.arange(len(counts)) < year, early, late)
    numpyro.sample("counts", dist.Poisson(means), obs=counts)


def occupancy(seen):
    psi = numpyro.sample("psi", dist.Uniform(0, 1))
    p = numpyro.sample("p", dist.Uniform(0, 1))
    with numpyro.plate("sites", seen.shape[0], dim=-2):
        z = numpyro.sample("z", dist.Bernoulli(psi), infer=PARALLEL)
        with numpyro.plate("visits", seen.shape[1], dim=-1):
            numpyro.sample("seen", dist.Bernoulli(z * p), obs=seen)


def zero_inflated(counts):
    share = numpyro.sample("share", dist.Beta(1, 1))
    rate = numpyro.sample("rate", dist.Gamma(2, 1))
    active = numpyro.sample("active", dist.Bernoulli(share).expand([len(counts)]))
    numpyro.sample("counts", dist.Poisson(active * rate), obs=counts)


def abundance(counts):
    """Each site's count cannot exceed its hidden number."""
    p = numpyro.sample("p", dist.Beta(2, 2))
    with numpyro.plate("sites", len(counts)):
        number = numpyro.sample("number", dist.Binomial(4, 0.6))
        numpyro.sample("counts", dist.Binomial(number, p), obs=counts)


def dawid_skene(annotators, annotations):
    with numpyro.plate("annotator", int(annotators.max()) + 1, dim=-2), numpyro.plate("class", 2):
        beta = numpyro.sample("beta", dist.Dirichlet(jnp.ones(2)))
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.ones(2)))
    with numpyro.plate("item", len(annotations), dim=-2):
        c = numpyro.sample("c", dist.Categorical(pi), infer=PARALLEL)
        with numpyro.plate("position", len(annotators)):
            numpyro.sample("y", dist.Categorical(Vindex(beta)[annotators, c, :]), obs=annotations)


def mace(annotations):
    """Labels in nested plates."""
    with numpyro.plate("annotator", annotations.shape[1]):
        theta = numpyro.sample("theta", dist.Beta(2, 2))
    with numpyro.plate("item", len(annotations), dim=-2):
        c = numpyro.sample("c", dist.DiscreteUniform(0, 2), infer=PARALLEL)
        with numpyro.plate("position", annotations.shape[1]):
            spam = numpyro.sample("spam", dist.Bernoulli(1 - theta), infer=PARALLEL)
            probs = jnp.where(spam[..., None] == 0, jnp.eye(3)[c], 1 / 3)
            numpyro.sample("y", dist.Categorical(probs), obs=annotations)


def hidden_markov(y, s=1.0):
    """Known transitions, so that the posterior of `gap` is a single integral."""
    gap = numpyro.sample("gap", dist.HalfNormal(s))
    moves = jnp.array([[0.8, 0.2], [0.3, 0.7]])

    def transition(before, observed):
        x = numpyro.sample("x", dist.Categorical(moves[before]))
        numpyro.sample("y", dist.Normal(gap * x, 1), obs=observed)
        return x, None

    scan(transition, 0, y)


def padded_sequences(sequences, lengths):
    probs_x = numpyro.sample("probs_x", dist.Dirichlet(0.9 * jnp.eye(2) + 0.1).to_event(1))
    probs_y = numpyro.sample("probs_y", dist.Beta(1, 1).expand([2, 3]).to_event(2))

    def transition(carry, y):
        before, t = carry
        with (
            numpyro.plate("sequences", len(lengths), dim=-2),
            handlers.mask(mask=(t < lengths)[..., None]),
        ):
            x = numpyro.sample("x", dist.Categorical(probs_x[before]), infer=PARALLEL)
            with numpyro.plate("tones", 3, dim=-1):
                numpyro.sample("y", dist.Bernoulli(probs_y[x.squeeze(-1)]), obs=y)
        return (x, t + 1), None

    start = jnp.zeros((len(lengths), 1), dtype=jnp.int32)
    scan(transition, (start, 0), jnp.swapaxes(sequences, 0, 1))


def factorial(y):
    stay = numpyro.sample("stay", dist.Beta(2, 2).expand([2]))
    first = numpyro.sample("first", dist.Bernoulli(0.3))

    def transition(carry, observed):
        w = numpyro.sample("w", dist.Bernoulli(jnp.where(carry[0], stay[0], 0.2)))
        x = numpyro.sample("x", dist.Bernoulli(jnp.where(carry[1], stay[1], 0.1 + 0.5 * w)))
        wild = numpyro.sample("wild", dist.Bernoulli(0.2))
        numpyro.sample("y", dist.Normal(w + 2 * x, 1 + wild), obs=observed)
        return (w, x), None

    scan(transition, (first, 0), y)


def second_order(y):
    """The states are observed after the scan."""
    up = numpyro.sample("up", dist.Beta(2, 2).expand([2, 2]).to_event(2))

    def transition(carry, _):
        x = numpyro.sample("x", dist.Bernoulli(Vindex(up)[carry]))
        return (carry[1], x), x

    _, states = scan(transition, (0, 1), None, length=len(y), history=2)
    numpyro.sample("y", dist.Normal(2.0 * states, 1), obs=y)


def markov_loop(y):
    from numpyro.contrib.funsor import config_enumerate, markov

    @config_enumerate
    def model():
        moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((3, 3))).to_event(1))
        x = 0
        for t in markov(range(len(y))):
            x = numpyro.sample(f"x_{t}", dist.Categorical(moves[x]))
            numpyro.sample(f"y_{t}", dist.Normal(x, 1), obs=y[t])

    model()


def capture_recapture(history):
    """Cormack, Jolly and Seber's model. An animal is alive until it is first caught."""
    phi = numpyro.sample("phi", dist.Uniform(0, 1))
    rho = numpyro.sample("rho", dist.Uniform(0, 1))

    def transition(carry, y):
        is_marked, z = carry
        with numpyro.plate("animals", len(history), dim=-1):
            alive = dist.util.clamp_probs(is_marked * phi * z + (1 - is_marked))
            z = numpyro.sample("z", dist.Bernoulli(alive), infer=PARALLEL)
            with handlers.mask(mask=is_marked):
                numpyro.sample("y", dist.Bernoulli(dist.util.clamp_probs(rho * z)), obs=y)
        return (is_marked | y.astype(bool), z), None

    start = history[:, 0].astype(bool), jnp.ones(len(history), dtype=jnp.int32)
    scan(transition, start, jnp.swapaxes(history[:, 1:], 0, 1))


def selection(x, y):
    """Every row depends on all the indicators, and they choose the coefficients' priors."""
    with numpyro.plate("predictors", x.shape[1]):
        included = numpyro.sample("included", dist.Bernoulli(0.4))
        beta = numpyro.sample("beta", dist.Normal(0, jnp.where(included, 2.0, 1.0)))
    numpyro.sample("y", dist.Normal(x @ (included * beta), 1), obs=y)


def by_subject(subject, y):
    """A class for each subject, and the data in long form."""
    shift = numpyro.sample("shift", dist.HalfNormal(2))
    with numpyro.plate("subjects", int(subject.max()) + 1):
        kind = numpyro.sample("kind", dist.Bernoulli(0.4))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(shift * kind[subject], 1), obs=y)


def gaps(x, y):
    p = numpyro.sample("p", dist.Beta(2, 2))
    with numpyro.plate("rows", len(y)):
        x = numpyro.sample("x", dist.Bernoulli(p), obs=np.maximum(x, 0), obs_mask=x >= 0)
        with handlers.scale(scale=np.linspace(0.5, 2, len(y))):
            numpyro.sample("y", dist.Normal(x, 1), obs=y)


def diagnosis(positive, prevalence=0.1):
    """No continuous site."""
    ill = numpyro.sample("ill", dist.Bernoulli(prevalence))
    numpyro.sample("positive", dist.Binomial(3, jnp.where(ill, 0.9, 0.2)), obs=positive)
