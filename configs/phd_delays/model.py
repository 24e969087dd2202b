import numpyro
import numpyro.distributions as dist


def delays(delay, age, age_squared):
    typical = numpyro.sample("typical", dist.Normal(3, 5))  # the delay at the mean age, in months
    b1 = numpyro.sample("b1", dist.Normal(0.8, 5**0.5))
    b2 = numpyro.sample("b2", dist.Normal(0, 0.001**0.5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(20))
    mean = typical + b1 * (age - age.mean()) + b2 * (age_squared - age_squared.mean())
    numpyro.sample("delay", dist.Normal(mean, sigma), obs=delay)
