"""The names that the result tables share: statuses, methods and columns."""

OK, WITHHELD, UNRELIABLE, FAILED = STATUSES = ("ok", "withheld", "unreliable", "failed")
"""From best to worst."""
Flag = tuple[str, str]
"""A status and its reason."""
Flags = dict[int, Flag]
"""By the place of each quantity that has something to say."""

GIVEN, SAMPLED, REWEIGHTED, VARIATIONAL = METHODS = (
    "given",
    "sampled",
    "reweighted",
    "variational",
)

HOLDS, FAILS, UNDETERMINED = "holds", "fails", "undetermined"

CONFLICT, COMPATIBLE = "conflict", "compatible"
CONFLICT_LEVEL = 0.05

ESTIMATES = ("mean", "sd", "median", "mode", "lower", "upper")
ERRORS = ("mcse", "sd_mcse", "median_mcse", "mode_mcse", "lower_mcse", "upper_mcse")
DIAGNOSTICS = ("ess", "tail_ess", "r_hat")
DISTANCES = ("shift", "shift_noise", "cjs", "cjs_noise")
TRAILING = ["method", "status", "reason"]
ERROR_OF = dict(zip(ESTIMATES, ERRORS, strict=True))

PRIOR_PROBABILITIES = (0.1, 0.25, 0.5, 0.75, 0.9)
NO_MOVEMENT = "it moves no more than Monte Carlo noise, so nothing is ranked"

RESERVED = frozenset(
    (
        *(*ESTIMATES, *ERRORS, *DIAGNOSTICS, *DISTANCES),
        *("setting", "scenario", "quantity", "method", "status", "reason"),
        *(
            "decision",
            "value",
            "verdict",
            "distance",
            "finding",
            "min_prior_probability_denominator",
        ),
        *("hypothesis", "log_evidence", "numerator", "denominator", "log_bf", "bf"),
        *("min_prior_probability", "sampler", "draws", "divergences", "gradients", "step_size"),
    )
)


def posterior_column(prior_probability: float) -> str:
    return f"posterior_at_{prior_probability}"


def worst(*statuses: str) -> str:
    return max(statuses, key=STATUSES.index)
