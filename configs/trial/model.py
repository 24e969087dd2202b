import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def trial(treated, patients, events):
    baseline = numpyro.sample("baseline", dist.Normal(-1, 1.5))
    log_odds_ratio = numpyro.sample("log_odds_ratio", dist.Normal(0, 1))
    numpyro.deterministic("odds_ratio", jnp.exp(log_odds_ratio))
    logits = baseline + log_odds_ratio * treated
    numpyro.sample("events", dist.Binomial(patients, logits=logits), obs=events)
