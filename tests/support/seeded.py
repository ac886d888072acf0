"""Hypothesis settings with which a property test draws the same examples on every run."""

from hypothesis import HealthCheck, Phase, settings


def seeded(examples, shrink=True):
    """Pass `shrink=False` where an example takes so long that shrinking would run into the timeout."""
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        max_examples=examples,
        phases=[Phase.explicit, Phase.generate, *([Phase.shrink] if shrink else [])],
    )
