import numpyro
import numpyro.distributions as dist


def regression(x, y, df=None):
    slope = numpyro.sample("slope", dist.Normal(0, 2).expand([x.shape[1]]))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    errors = dist.Normal(x @ slope, sigma) if df is None else dist.StudentT(df, x @ slope, sigma)
    numpyro.sample("y", errors, obs=y)


def robust(x, y):
    regression(x, y, df=4)
