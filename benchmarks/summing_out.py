"""Models whose discrete sites are summed out for them, against the same ones summed by hand."""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import sensitivity

EXTRAS = dict.fromkeys(("importance", "power_scaling", "predictive_checks"), False)


def components(spread):
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(2)))
    locs = numpyro.sample("locs", dist.Normal(jnp.array([-2.0, 2.0]), spread))
    scales = numpyro.sample("scales", dist.LogNormal(jnp.zeros(2), 0.5))
    return weights, locs, scales


def mixture(y, spread=0.5):
    weights, locs, scales = components(spread)
    with numpyro.plate("rows", len(y)):
        z = numpyro.sample("z", dist.Categorical(weights))
        numpyro.sample("y", dist.Normal(locs[z], scales[z]), obs=y)


def mixture_by_family(y, spread=0.5):
    weights, locs, scales = components(spread)
    both = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(locs, scales))
    numpyro.sample("y", both, obs=y)


def _joint(y, spread):
    weights, locs, scales = components(spread)
    return [jnp.log(weights[k]) + dist.Normal(locs[k], scales[k]).log_prob(y) for k in (0, 1)]


def mixture_by_factor(y, spread=0.5):
    numpyro.factor("y", jnp.logaddexp(*_joint(y, spread)))


def mixture_with_shares(y, spread=0.5):
    first, second = _joint(y, spread)
    numpyro.factor("y", jnp.logaddexp(first, second))
    numpyro.deterministic("z", jax.nn.sigmoid(second - first))


def chain(spread):
    moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((2, 2))))
    return moves, numpyro.sample("locs", dist.Normal(jnp.array([-2.0, 2.0]), spread))


def markov(y, spread=0.5):
    moves, locs = chain(spread)

    def step(before, observed):
        z = numpyro.sample("z", dist.Categorical(moves[before]))
        numpyro.sample("y", dist.Normal(locs[z], 1), obs=observed)
        return z, None

    scan(step, 0, y)


def markov_by_hand(y, spread=0.5):
    moves, locs = chain(spread)
    logs, emitted = jnp.log(moves), dist.Normal(locs, 1).log_prob(y[:, None])

    def step(before, own):
        return jnp.logaddexp(before[0] + logs[0], before[1] + logs[1]) + own, None

    end = jax.lax.scan(step, logs[0] + emitted[0], emitted[1:])[0]
    numpyro.factor("y", jax.nn.logsumexp(end))


FORMS = {
    "mixture": {
        "by hand, MixtureSameFamily": (mixture_by_family, {}),
        "by hand, logaddexp": (mixture_by_factor, {}),
        "by hand, with each row's share": (mixture_with_shares, {}),
        "labels excluded": (mixture, {"exclude": ["z"]}),
        "labels reported": (mixture, {}),
    },
    "markov": {
        "by hand": (markov_by_hand, {}),
        "states excluded": (markov, {"exclude": ["z"]}),
        "states reported": (markov, {}),
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=FORMS)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--priors", type=int, default=64)
    parser.add_argument("--method", default="sample")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    labels = np.cumsum(rng.random(options.rows) < 0.3) % 2
    data = {"y": rng.normal(4.0 * labels - 2, 1)}
    vary = {"spread": {"base": 0.4, "range": [0.1, 0.4], "log": True, "n": options.priors}}
    # The first sweep of a process also pays for imports, and for tracing the samplers.
    sensitivity.sweep(lambda: components(1.0), vary={}, **EXTRAS)
    for name, (model, study) in FORMS[options.model].items():
        start = time.perf_counter()
        result = sensitivity.sweep(model, data, vary=vary, method=options.method, **EXTRAS | study)
        seconds, share = time.perf_counter() - start, np.mean(result.summary()["status"] == "ok")
        print(f"{name:32}{seconds:6.1f} s {share:7.1%} ok", flush=True)


if __name__ == "__main__":
    main()
