"""Which version a request gets, with stand-ins for the loaded models."""

from dataclasses import dataclass, replace

import pytest

from tests.support.simulation import signature
from unbatch.engine.loading.catalog import Catalog
from unbatch.models.signature import Signature
from unbatch_client.errors import NotFound


@dataclass(eq=False)
class Loaded:
    signature: Signature
    is_ready: bool = True
    is_served: bool = True


def catalog_of(*versions):
    models = [Loaded(replace(signature(), version=each or "1", is_versioned=bool(each))) for each in versions]
    catalog = Catalog()
    catalog.has_started = True
    catalog.fleet.switch_to({model.signature.address: model for model in models})
    return catalog, *models


def test_a_version_with_no_worker_gives_up_its_share_but_can_still_be_named():
    catalog, old, new = catalog_of("1", "2")
    catalog.direct_traffic("m", {"m/versions/1": 0.5, "m/versions/2": 0.5})
    new.is_ready = False

    assert {catalog.choose("m") for _ in range(10)} == {old}
    assert (catalog.choose("m/versions/02"), catalog.is_ready, catalog.can_answer("m", "2")) == (
        new,
        True,
        False,
    )


def test_a_model_that_is_gaining_versions_keeps_its_traffic_until_that_is_moved():
    catalog, plain, first = catalog_of("", "1")

    assert (catalog.choose("m"), catalog.choose("m", "1"), catalog.served) == (plain, first, [plain, first])


@pytest.mark.parametrize("version", ["0", "-1", "1.0", "latest", "\u0661", "9" * 5000])
def test_only_its_number_names_a_version(version):
    with pytest.raises(NotFound, match="Its versions are 1"):
        catalog_of("1")[0].find(f"m/versions/{version}")
