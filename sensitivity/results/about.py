"""What a result says of its study. All of it is plain JSON, so a saved result stands alone."""

from typing import Any, Literal, NotRequired, TypedDict

Layout = dict[str, list[int]]
"""The shape of each site in a block of draws, in the order of the block's rows."""


class Axis(TypedDict):
    base: Any
    """A number, a word or a truth value."""
    log: bool
    range: NotRequired[list[float]]
    """Its two ends, if the study states a range."""
    sites: NotRequired[list[str]]
    """Those whose priors it reaches, in any scenario. It is empty if it reaches the likelihood."""


class Automatic(TypedDict, total=False):
    """What was varied for a study that did not say. It is empty for one that did."""

    block: str
    """As TOML, to copy into the study."""
    left_out: dict[str, str]
    """The reason, by site."""


class Scenario(TypedDict):
    priors: dict[str, str]
    """By site and in the model's order, at the base values, as in "Normal(mu, 2.5)"."""
    written: dict[str, str]
    """The priors that the study states, as it does."""
    templates: NotRequired[dict[str, str]]
    """The priors that varied names reach, where they can be written with those in place."""
    likelihood: dict[str, str]
    """By site, as in "Normal(f(a, b), sigma)". Earlier results have the family alone."""
    has_own_model: bool
    has_earlier_data: bool
    multivariate: list[str]


class GivenFit(TypedDict):
    """The fit that the user gave as the base."""

    origin: str
    chains: int
    is_alone: bool
    """Whether it came without its model."""
    reach: dict[str, list[float]]
    """Where nothing is sampled: the least and greatest value of each name that the draws reach."""


class Simulated(TypedDict):
    """What `[simulate]` drew, and how it was fitted."""

    replicates: int
    drawn: list[str]
    """The observed sites that were drawn anew."""
    kept: list[str]
    weighted: int
    """The fits of distinct data sets that importance sampling gave."""
    sampled: int


class Criterion(TypedDict):
    """What a decision's value is, and what it is compared with."""

    statistic: str
    threshold: float
    is_ratio: bool
    is_alone: NotRequired[bool]
    """False if the rule has further conditions."""


class Shown(TypedDict):
    """How something is shown to a reader. Either may be blank."""

    name: str
    unit: str


class Run(TypedDict):
    """The run options, with the precision that was used."""

    seed: int
    ess: int
    method: str
    sampler: str
    interval: Literal["eti", "hdi"]
    mass: float
    precision: str
    threshold: float
    tipping_points: bool
    importance: bool
    # The earliest results lack these.
    power_scaling: NotRequired[bool]
    predictive_checks: NotRequired[bool]
    conflict: NotRequired[bool]
    prior_ess: NotRequired[bool]


class About(TypedDict):
    title: str
    focus: list[str]
    display: NotRequired[dict[str, Shown]]
    design: str
    axes: dict[str, Axis]
    automatic: Automatic
    scenarios: dict[str, Scenario]
    hypotheses: dict[str, str]
    decisions: dict[str, str]
    criteria: NotRequired[dict[str, Criterion]]
    references: NotRequired[dict[str, list[float]]]
    """For some quantities, the values that hypotheses and decisions compare them with."""
    rope: dict[str, list[float]]
    text: dict[str, str]
    """The author's, from [report]."""
    notes: list[str]
    advice: NotRequired[list[str]]
    """For the author, and not for the report."""

    data: dict[str, str]
    """A description of each variable."""
    sources: list[str]
    is_source_whole: NotRequired[bool]
    """Whether every sample statement that ran lies in the sources."""
    hashes: dict[str, str]
    run: Run
    device: str
    versions: dict[str, str]
    command: str

    layouts: list[Layout]
    labels: list[dict[str, dict[str, list[str]]]]
    """For each layout, the labels of a site's axes."""
    axis_names: NotRequired[dict[str, dict[str, str]]]
    """For those axes, the column or dimension that each runs over."""
    layout_of: list[int]
    """Which layout each setting's posterior draws have."""
    roles: NotRequired[dict[str, Literal["population", "group", "auxiliary", "fitted"]]]
    """What each site of the layouts is to the analyst; see `priors.roles.Role`."""
    unthinned: NotRequired[list[str]]
    """For a large model: the quantities that keep many draws where the others are thinned."""
    is_thinned: NotRequired[bool]
    """Whether that was done to make a file."""
    groups: dict[str, dict[str, Layout]]
    """The layouts of the other draws, by group and setting."""
    comparisons: NotRequired[list[list[str]]]
    """The numerator and denominator of each Bayes factor that a decision names."""
    given: NotRequired[GivenFit]
    simulation: NotRequired[Simulated]
    shared: NotRequired[bool]
    """Whether the observations have been taken out."""
