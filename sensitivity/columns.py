"""The names that the result tables share: statuses, methods and columns."""

OK, WITHHELD, UNRELIABLE, FAILED = STATUSES = ("ok", "withheld", "unreliable", "failed")
"""From best to worst."""

SAMPLED, REWEIGHTED = METHODS = ("sampled", "reweighted")

ESTIMATES = ("mean", "sd", "median", "mode", "lower", "upper")
ERRORS = ("mcse", "sd_mcse", "median_mcse", "mode_mcse", "lower_mcse", "upper_mcse")
DIAGNOSTICS = ("ess", "tail_ess", "r_hat")
DISTANCES = ("shift", "shift_noise", "cjs", "cjs_noise")
ERROR_OF = dict(zip(ESTIMATES, ERRORS, strict=True))

RESERVED = frozenset(
    (
        *(*ESTIMATES, *ERRORS, *DIAGNOSTICS, *DISTANCES),
        *("setting", "scenario", "quantity", "method", "status", "reason"),
        *("hypothesis", "log_evidence", "numerator", "denominator", "log_bf", "bf"),
        *("min_prior_probability", "sampler", "draws", "divergences", "gradients", "step_size"),
    )
)


def worst(*statuses: str) -> str:
    return max(statuses, key=STATUSES.index)
