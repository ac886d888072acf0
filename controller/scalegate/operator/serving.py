"""The health and metrics endpoints."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from scalegate.errors import UserError
from scalegate.operator.settings import Address, Settings


@asynccontextmanager
async def serving(
    settings: Settings, registry: CollectorRegistry, not_ready: Callable[[], str]
) -> AsyncIterator[None]:
    """`not_ready` gives the reason, or an empty string."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")  # a restart would not bring the API server back

    async def readyz(_: web.Request) -> web.Response:
        reason = not_ready()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    apps: dict[Address, web.Application] = {}
    for address, routes in (
        (settings.health_address, [web.get("/healthz", healthz), web.get("/readyz", readyz)]),
        (settings.metrics_address, [web.get("/metrics", metrics)]),
    ):
        if address:
            apps.setdefault(address, web.Application()).add_routes(routes)

    async with AsyncExitStack() as stack:
        for (host, port), app in apps.items():
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            try:
                await web.TCPSite(runner, host or None, port).start()
            except OSError as error:
                raise UserError(
                    f"cannot listen on {host}:{port} ({error.strerror}); "
                    "change --health-probe-bind-address or --metrics-bind-address, or set it to 0"
                ) from None
        yield
