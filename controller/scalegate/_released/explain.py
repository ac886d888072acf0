MODULES = {
    "explain.accounts": ["explain.why.accounts"],
    "explain.baseline": ["explain.plan.baseline"],
    "explain.charts": ["explain.charts.svg"],
    "explain.live_snapshot": ["explain.inputs.live"],
    "explain.plan": ["explain.plan.planner"],
    "explain.quota_changes": ["explain.plan.quota_changes"],
    "explain.snapshot": ["explain.inputs.snapshot"],
    "explain.status": ["explain.status.report", "explain.status.idleness"],
    "explain.sweep_plot": ["explain.plan.sweep_plot"],
    "explain.trial": ["explain.plan.trial"],
    "explain.why": ["explain.why.explainer"],
}
