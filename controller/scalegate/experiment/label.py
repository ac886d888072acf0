"""The label on all that an experiment creates. Its value names the run."""

EXPERIMENT_LABEL = "scalegate.dev/experiment"


def outside_experiments(selector: str | None) -> str:
    """An experiment brings its own controller, and its baseline must have none. So the others keep out."""
    if selector and EXPERIMENT_LABEL in selector:
        return selector
    return ",".join(filter(None, [selector, f"!{EXPERIMENT_LABEL}"]))
