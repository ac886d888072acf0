"""The classes whose argument `lookout` is now called `poller`."""

from typing import Any

from scalegate.autoscaler.seams.fallback import FallbackHooks
from scalegate.autoscaler.seams.provider import WithdrawingProvider
from scalegate.autoscaler.seams.scheduler import FallbackScheduler


class Fallback(FallbackHooks):
    def __init__(self, autoscaler: Any, name: str, tap: Any, lookout: Any, clock: Any, warnings: Any) -> None:
        super().__init__(autoscaler, name, tap, lookout, clock, warnings)


class Provider(WithdrawingProvider):
    def __init__(self, stock: Any, name: str, tap: Any, lookout: Any, clock: Any, warnings: Any) -> None:
        super().__init__(stock, name, tap, lookout, clock, warnings)


class Scheduler(FallbackScheduler):
    def __init__(self, stock: Any, provider: Any, observer: Any, lookout: Any, warnings: Any) -> None:
        super().__init__(stock, provider, observer, lookout, warnings)
