"""The API server takes every resource, and Helm every set of values, that the manual and examples/ show."""

import json

import pytest
import yaml

from tests.e2e.harness.release import CHART, ROOT
from tests.test_docs import PAGES, blocks

VALUE_NAMES = yaml.safe_load((CHART / "values.yaml").read_text()).keys()
SHOWN = [
    *(
        (page.name, each)
        for page in PAGES
        for block in blocks(page, "yaml")
        for each in yaml.safe_load_all(block)
    ),
    *(
        (path.name, each)
        for path in sorted(ROOT.glob("examples/**/*.yaml"))
        for each in yaml.safe_load_all(path.read_text())
    ),
]


def examples(is_wanted):
    found = [
        pytest.param(each, id=name) for name, each in SHOWN if isinstance(each, dict) and is_wanted(each)
    ]
    assert found
    return found


@pytest.mark.parametrize("resource", examples(lambda each: "kind" in each))
def test_a_resource_is_accepted(release, resource):
    resource["metadata"] = {**resource["metadata"], "namespace": release.namespace, "name": "example"}
    release.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=json.dumps(resource))


@pytest.mark.parametrize("values", examples(lambda each: each.keys() <= VALUE_NAMES))
def test_helm_values_are_accepted(release, values):
    assert "kind: Deployment" in release.helm("template", CHART, "-f", "-", stdin=json.dumps(values)).stdout
