"""The figures beside their goals, as Markdown."""

import math

AT_LEAST = {"speedup_vs_tuned_ray": 50, "simulated_per_real": 40_000}
AT_MOST = {
    "gate_vs_floor": 1.5,
    "fleet_gate_vs_floor": 2,
    "clear_vs_kueue": 2,
    "sync_vs_list": 2,
    "burst_vs_kueue": 3,
    "stockout_vs_wait": 1.1,
    "webhook_vs_empty": 2,
    "return_vs_start": 2,
    "fleet_rss_mib": 160,
    "steady_writes": 0,
    "cpu_growth_10x": 12,
    "decision_growth_10x": 12,
    "reclaim_any_cpu_s": 1,
    "simulation_growth_10x": 12,
    "simulation_rss_mib": 1024,
    "herd_most_writes_to_a_cluster": 1,
}


def p99(samples):
    """By nearest rank."""
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def _goal(key, value):
    if key in AT_LEAST:
        return f"{AT_LEAST[key]} or more", "met" if value >= AT_LEAST[key] else "MISSED"
    if key in AT_MOST:
        return f"{AT_MOST[key]} or less", "met" if value <= AT_MOST[key] else "MISSED"
    return "", ""


def table(figures):
    keys = sorted(figures, key=lambda key: key not in AT_LEAST | AT_MOST)
    rows = [("Figure", "Value", "Goal", "Result")]
    rows += [(f"`{key}`", f"{figures[key]:g}", *_goal(key, figures[key])) for key in keys]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
