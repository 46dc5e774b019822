import json
from dataclasses import replace
from types import SimpleNamespace

from tests.support.virtual_pipeline import VirtualPipeline, VirtualStep
from unbatch.api.routes.ui.report import Reporter


def test_the_steps_of_two_versions_of_a_pipeline_are_listed_apart():
    steps = [VirtualStep(), VirtualStep()]
    for version, step in zip("12", steps, strict=True):
        VirtualPipeline(step)
        step.signature = replace(step.signature, name="p/a", version=version, is_versioned=True)
        step.is_served = False
    repository = SimpleNamespace(loaded={step.signature.address: step for step in steps}, index=list)

    report = json.loads(Reporter(SimpleNamespace(repository=repository)).report(now=0))

    assert [model["id"] for model in report["models"]] == ["p/a/versions/1", "p/a/versions/2"]
