MODULES = {
    "explain.accounts": ["explain.why.accounts", "_released.explain_adapters"],
    "explain.baseline": ["explain.plan.baseline"],
    "explain.charts": ["charts.svg"],
    "explain.check_cluster": ["_released.doctor_adapters", "policy.problems.autoscaler"],
    "explain.check_installation": ["explain.doctor.installation"],
    "explain.check_queues": ["_released.doctor_adapters"],
    "explain.doctor": ["explain.doctor.examination"],
    "explain.findings": ["explain.doctor.findings"],
    "explain.live_snapshot": ["explain.inputs.live", "_released.explain_adapters"],
    "explain.plan": ["explain.plan.planner", "explain.plan.outcome", "explain.plan.requests"],
    "explain.pod_sets": ["_released.doctor_adapters", "quota.pod_sets", "explain.plan.priority"],
    "explain.quota_changes": ["explain.plan.quota_changes"],
    "explain.ray_resources": ["_released.doctor_adapters", "model.ray_resources"],
    "explain.snapshot": ["explain.inputs.snapshot"],
    "explain.status": ["explain.status.report", "explain.status.idleness"],
    "explain.subjects": ["_released.doctor_adapters", "explain.inputs.subjects", "model.heads"],
    "explain.sweep_plot": ["explain.plan.sweep_plot"],
    "explain.trial": ["explain.plan.trial", "explain.plan.made_up"],
    "explain.why": ["explain.why.explainer"],
}
NAMES = {"explain.trial:AT_ONCE": "policy.assessment:ONE_LOOK"}
MEMBERS = {
    "explain.plan.trial:Trial.admit_job": "_released.explain_adapters:admit_job",
    "explain.inputs.subjects:Subject.elastic": "_released.doctor_adapters:elastic",
    "explain.inputs.subjects:Subject.head": "_released.doctor_adapters:head",
    "explain.inputs.subjects:Subject.submitter": "_released.doctor_adapters:submitter",
}
