"""Describe a checked study: its sites, their priors, and the size of the job."""

from collections import Counter

from sensitivity.conclusions.answer import automatic_lines
from sensitivity.results.wording import number
from sensitivity.study import alone
from sensitivity.study.limits import values_per_setting
from sensitivity.study.plan import Plan
from sensitivity.study.simulate import Simulation
from sensitivity.study.spec import BASE, FULL

# Most runs go on for half as long again as their first round.
USUAL_GROWTH = 1.5


def outline(plan: Plan) -> str:
    structure, sites = plan.settings[0].fits[FULL].structure, plan.variants[BASE][FULL].sites
    written = {prior.label: prior.formula.text for prior in structure.model.binding.priors}
    priors = structure.inspect().priors
    priors = alone.stated(priors, plan.study) if plan.is_alone else priors
    others = "not stated" if plan.is_alone else "derived"

    def named(site: str) -> str:
        shape = sites.shapes.get(site, ())
        # A factor's value is empty.
        return f"{site} {list(shape)}" if shape and all(shape) else site

    rows = [
        (
            named(site),
            prior + (f", from {written[site]}" if written.get(site, prior) != prior else ""),
        )
        for site, prior in priors.items()
    ]
    statements = structure.inspect().statements
    kinds = {site: f"sampled in place of {own}" for site, own in statements.auxiliary.items()}
    kinds |= {site: f"observed, {text}" for site, text in statements.likelihood.items()}
    rows += [(named(site), kinds.get(site, others)) for site in sites.shapes if site not in priors]
    width = max(len(name) for name, _ in rows)
    lines = [
        "Sites, with their priors at the base:",
        *(f"  {name:{width}}  {text}" for name, text in rows),
    ]
    if plan.axes:
        lines.append("Varied:")
    for name, axis in plan.axes.items():
        listed = ", ".join(map(str, axis.points[:8])) + ", …" * (len(axis.points) > 8)
        span = "from {:g} to {:g}".format(*axis.limits) if axis.limits else listed
        lines.append(f"  {name}: {span} (base {axis.base})")
    counts = Counter(setting.scenario for setting in plan.settings)
    each = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    settings = f"{len(plan.settings):,} settings" + (f" ({each})" if len(counts) > 1 else "")
    ess = plan.study.run.ess
    values = sum(values_per_setting(s.fits[FULL].structure, ess) for s in plan.settings)
    megabytes = USUAL_GROWTH * 8 * values / 1e6
    lines.append(f"{settings}; model structures to compile: {len(plan.structures)}.")
    if not plan.never_samples:
        lines.append(
            f"If every setting is sampled, expect about {number(megabytes, 2)} MB of draws on disk."
        )
    if plan.given is not None:
        lines.append(f"The base is given: {plan.given.count:,} draws from {plan.given.origin}.")
    if plan.study.simulate:
        simulation = Simulation(plan)
        drawn = ", ".join(simulation.outcomes(plan.settings[0].fits[FULL]))
        count = len(simulation.truths) * simulation.asked.replicates
        lines.append(f"Each setting is also fitted to {count:,} data sets with new {drawn}.")
    lines += automatic_lines(plan.automatic)
    return "\n".join([*lines, *plan.notes(), *plan.spared.notes(), "The study is ready to run."])
