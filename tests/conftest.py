"""What makes the whole suite quick and repeatable. The slow tests' environments lack some of its tools."""

import contextlib
import gc
from pathlib import Path

import pytest

with contextlib.suppress(ImportError):
    import hypothesis
    from hypothesis.internal.conjecture import providers

    hypothesis.settings.register_profile(
        "seeded", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
    )
    hypothesis.settings.load_profile("seeded")
    # Or it would draw from the constants of every imported module, and so depend on which tests ran before.
    providers.is_local_module_file = lambda _: False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """A garbage collection that searched all the imported libraries would pause a test for a long time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A folder with a conftest.py runs in one process, so that the server that it shares starts only once."""
    from xdist.scheduler import LoadFileScheduling

    class ByFolderOrFile(LoadFileScheduling):
        def _split_scope(self, nodeid):
            file = Path(super()._split_scope(nodeid))
            has_conftest = (config.rootpath / file).with_name("conftest.py").exists()
            return str(file.parent if has_conftest else file)

    return ByFolderOrFile(config, log)


@pytest.fixture(scope="module", autouse=True)
def _models_travel_by_value(request):
    """As from a notebook, so that a worker needn't import a test's module, and pytest with it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError):
            import cloudpickle

            cloudpickle.register_pickle_by_value(request.module)
            stack.callback(cloudpickle.unregister_pickle_by_value, request.module)
        yield


class Gate:
    """Holds a model that is given `path`: such a model makes PATH.seen, and then waits until PATH exists."""

    def __init__(self, folder):
        self.path = str(folder / "gate")
        self.open = (folder / "gate").touch
        self.is_reached = (folder / "gate.seen").exists


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path))
    gate.open()
