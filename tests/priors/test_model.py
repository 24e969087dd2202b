"""What the rest of the project relies on in a `Model`."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

from priors.binding import Binding
from priors.isolation import isolated
from priors.numpyro_model import front_end
from tests.support import ROOT

POSITION, HYPER = np.array([0.4, -0.3, 0.2]), np.array([1.5])


def counts(group, exposure, y, s):
    effect = numpyro.sample("effect", dist.Normal(0, s).expand([int(group.max()) + 1]))
    numpyro.deterministic("rate", jax.numpy.exp(effect[group]) * exposure)
    numpyro.sample("y", dist.Poisson(jax.numpy.exp(effect[group] + np.log(exposure))), obs=y)


def data_of(seed, rows=50):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.arange(rows) % 3)
    return {"group": group, "exposure": rng.uniform(1, 2, rows), "y": rng.poisson(2, rows)}


def build(data, model=counts):
    return front_end.build(Binding(model, data, ("s",)), HYPER, {})


def exact_parts(data):
    rate = np.exp(POSITION[data["group"]]) * data["exposure"]
    return stats.norm(0, HYPER).logpdf(POSITION).sum(), stats.poisson(rate).logpmf(data["y"]).sum()


call = jax.jit(lambda function, *arguments: function(*arguments))


def test_no_function_compiles_its_data_in():
    key, models = jax.random.key(0), [build(data_of(seed)) for seed in (0, 1)]
    arguments = dict.fromkeys(
        ["log_parts", "quantities", "pointwise_likelihood", "shown_data"], (POSITION, HYPER)
    )
    arguments |= dict.fromkeys(["draw_prior", "replicate"], (key, POSITION, HYPER))
    arguments |= {"carry": (POSITION, HYPER, HYPER), "share_inside": (key, HYPER)}
    with jax.enable_x64(True), isolated():
        for name, example in arguments.items():
            first, second = (call.lower(getattr(m, name), *example).as_text() for m in models)
            assert first == second, name
    assert models[0].identity != models[1].identity
    assert models[0].quantities_identity != models[1].quantities_identity
    assert models[0].identity == build(data_of(0)).identity


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
def test_functions_and_data_have_the_precision_that_was_asked_for(precision, tolerance):
    data = data_of(0)
    log_parts = build(data).in_precision(precision).log_parts
    with jax.enable_x64(precision == "float64"):
        found = call(log_parts, POSITION, HYPER)
    floats = [x for x in (*found, *jax.tree.leaves(log_parts)) if x.dtype.kind == "f"]
    assert {x.dtype.name for x in floats} == {precision}
    np.testing.assert_allclose(found, exact_parts(data), rtol=tolerance)


def test_threads_share_one_trace_and_programs_need_no_other():
    runs = []

    def counted(group, exposure, y, s):
        runs.append(None)
        counts(group, exposure, y, s)

    model = build(data_of(0), counted)
    runs.clear()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: id(model.log_parts), range(8)))) == 1
    with jax.enable_x64(True):
        jax.eval_shape(jax.hessian(lambda x: sum(model.log_parts(x, HYPER))), POSITION)
    assert len(runs) == 1


def test_a_pickled_model_carries_its_data_once():
    data = data_of(0, rows=20_000)
    model = build(data)
    identity = model.identity
    sent = cloudpickle.dumps((model, model.in_precision("float32")))
    assert len(sent) < 1.1 * sum(column.nbytes for column in data.values())
    arrived, twin = pickle.loads(sent)
    assert twin is arrived.in_precision("float32") and arrived.identity == identity
    with jax.enable_x64(True):
        np.testing.assert_allclose(call(arrived.log_parts, POSITION, HYPER), exact_parts(data))


def test_a_print_and_a_loop_do_not_blur_what_a_name_reaches():
    def model(y, s):
        mu = numpyro.sample("mu", dist.Normal(0, s))
        jax.debug.print("{}", s)
        (level, _), _ = scan(lambda c, _: ((c[0] / 2, c[1] * 2), None), (mu, s), None, length=3)
        numpyro.sample("y", dist.Normal(level), obs=y)

    assert build({"y": 1.0}, model).varied_priors == {"mu": {"s"}}


def test_a_model_is_built_where_jax_offers_no_cpu_by_that_name(monkeypatch):
    local_devices = jax.local_devices

    def only_the_default(backend=None):
        assert backend is None
        return local_devices()

    monkeypatch.setattr(jax, "local_devices", only_the_default)
    monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_platforms": "cuda"})
    assert build(data_of(0)).inspect(HYPER[None]).priors == {"effect": "Normal(0, 1.5)"}


def over_two_devices():
    """The data lie on one device, and the function is first asked for inside the mapped code."""
    data = data_of(0)
    model = build(data | {"y": jax.device_put(data["y"], jax.devices()[1])})
    lanes = jax.sharding.PartitionSpec("lanes")
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("lanes",))
    total = jax.vmap(jax.value_and_grad(lambda x: sum(model.log_parts(x, HYPER))))
    mapped = jax.shard_map(total, mesh=mesh, in_specs=lanes, out_specs=lanes, check_vma=False)
    with jax.enable_x64(True), isolated():
        values, _ = jax.jit(mapped)(np.tile(POSITION, (2, 1)))
        print(*np.asarray(values), *call(model.log_parts, POSITION, HYPER))


@pytest.mark.slow
def test_data_that_were_placed_on_one_device_serve_several():
    code = "from tests.priors.test_model import over_two_devices; over_two_devices()"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    parts = exact_parts(data_of(0))
    np.testing.assert_allclose(list(map(float, printed.split())), [sum(parts), sum(parts), *parts])
