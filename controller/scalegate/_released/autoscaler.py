MODULES = {
    "autoscaler.decision": ["autoscaler.caps"],
    "autoscaler.lookout": ["autoscaler.gate_poller"],
    "autoscaler.seams.assembly": ["experiment.standin_autoscaler"],
    "autoscaler.seams.rationing": ["autoscaler.seams.launch_limit"],
}
NAMES = {
    "autoscaler.lookout:Lookout": "autoscaler.gate_poller:GatePoller",
    "autoscaler.observer:Scene": "autoscaler.observer:Observation",
    "autoscaler.seams.fallback:Fallback": "_released.fallback_adapters:Fallback",
    "autoscaler.seams.provider:Provider": "_released.fallback_adapters:Provider",
    "autoscaler.seams.scheduler:Scheduler": "_released.fallback_adapters:Scheduler",
}
MEMBERS = {"autoscaler.gate_poller:GatePoller.stand_down": "stop_polling"}
