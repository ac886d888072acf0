"""Fixtures for tests on a cluster. They import late, so that the unit tests start quickly."""

import contextlib
import os

import pytest

MARKERS = [
    "sandbox_only: needs the sandbox's process control or its marked pods; deselected on kind",
    "own_sandbox: starts a sandbox itself, so it runs before the shared one is up; deselected on kind",
    "disruptive: stops a part of the control plane or changes what all namespaces see, so it runs alone",
    "live_ray: starts real Ray, which gives up on a node that takes 30 s to start, so it runs alone",
    "long: takes minutes, so `make test-long` runs it and `make test` does not",
]
KIND = pytest.StashKey()
# These have make targets of their own, which name the folder.
collect_ignore = ["image", "libraries", "replay", "soak"]


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_addoption(parser):
    parser.addoption("--one-sandbox", action="store_true", help="start one sandbox for all workers of -n")


def pytest_sessionstart(session):
    """It comes before xdist starts its workers, which then attach, and outside any test's timeout."""
    config = session.config
    if os.environ.get("SCALEGATE_TEST_BACKEND") == "kind":  # its first start takes about ten minutes
        config.stash[KIND] = open_until_the_end(config)
    elif config.getoption("one_sandbox") and not os.environ.get("SCALEGATE_TEST_SANDBOX"):
        os.environ["SCALEGATE_TEST_SANDBOX"] = str(open_until_the_end(config).directory)


def open_until_the_end(config):
    from scalegate.errors import UserError
    from tests.support.backend import open_backend

    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    try:
        return stack.enter_context(open_backend())
    except UserError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if os.environ.get("SCALEGATE_TEST_BACKEND") == "kind":
        unfit = [item for item in items if any(map(item.get_closest_marker, ("sandbox_only", "own_sandbox")))]
        config.hook.pytest_deselected(items=unfit)
        items[:] = [item for item in items if item not in unfit]
    items.sort(key=lambda item: not item.get_closest_marker("own_sandbox"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        fixtures = getattr(item, "funcargs", {})
        for name in fixtures.keys() & {"scene", "stopped_controller"}:
            for title, text in fixtures[name].report():
                if text:
                    report.sections.append((title, "\n".join(text.splitlines()[-80:])))
    return report


@pytest.fixture(scope="session", autouse=True)
def own_kubectl_cache(tmp_path_factory):
    """kubectl and Helm remember an address's kinds for hours, and the next sandbox may get the same port."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECACHEDIR", str(tmp_path_factory.mktemp("kubectl")))
        yield


@pytest.fixture(scope="session")
def backend(pytestconfig):
    from tests.support.backend import open_backend

    started = pytestconfig.stash.get(KIND, None)
    with contextlib.nullcontext(started) if started else open_backend() as backend:
        yield backend


@pytest.fixture
def scene(backend, request):
    from tests.support.scene import LiveScene

    with LiveScene(backend, may_run_ray=bool(request.node.get_closest_marker("live_ray"))) as scene:
        yield scene
        scene.check_memory()


@pytest.fixture
def stopped_controller(scene, tmp_path_factory):
    """A controller that the test starts itself."""
    from tests.support.controller import Controller

    with contextlib.closing(Controller(scene, tmp_path_factory.mktemp("controller"))) as controller:
        yield controller


@pytest.fixture
def controller(stopped_controller):
    return stopped_controller.start()


@pytest.fixture
def start_replica(scene, tmp_path):
    """Starts a controller behind a proxy, from chart values and flags. Gives the install and the replica."""
    from tests.support.controller import VALUES
    from tests.support.install import chart_rights
    from tests.support.proxy import Replica

    with contextlib.ExitStack() as stack:

        def start(values, *flags):
            values = VALUES | {"scope": {"namespaces": [scene.namespace]}} | values
            rights = chart_rights(scene.backend.kubeconfig, tmp_path, values, scene.namespace)
            installed = stack.enter_context(rights)
            replica = stack.enter_context(contextlib.closing(Replica(scene, tmp_path, installed)))
            stack.callback(lambda: print(replica.log))
            return installed, replica.start(*flags)

        yield start
