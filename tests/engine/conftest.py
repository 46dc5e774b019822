import cloudpickle
import pytest


@pytest.fixture(autouse=True)
def models_travel_by_value(request):
    """As from a notebook, so that a worker needn't import pytest."""
    cloudpickle.register_pickle_by_value(request.module)
    yield
    cloudpickle.unregister_pickle_by_value(request.module)
