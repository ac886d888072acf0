MODULES = {
    "policy.verdict": ["_released.doctor_adapters"],
    "policy.claims": ["policy.waiting"],
    "policy.gates": ["_released.policy_adapters"],
    "policy.leftover": ["_released.policy_adapters"],
    "policy.sharing": ["_released.policy_adapters"],
    "policy.standing": ["_released.policy_adapters"],
}
NAMES = {
    "policy.claims:Claim": "policy.waiting:WaitingWorkload",
    "policy.claims:claims_in": "policy.waiting:waiting_in",
    "policy.leftover:Opening": "policy.spare_room:SpareRoom",
    "policy.memory:Promise": "policy.memory:PromisedRoom",
    "policy.standing:Standing": "policy.allocation:Allocation",
}
