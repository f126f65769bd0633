import pytest

from hack.generate import generated
from skillberth.resources import crds
from skillberth.resources.base import seconds


def fields(schema, path=""):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field
        for inner in (field, field.get("items"), field.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from fields(inner, f"{path}.{name}")


def test_the_committed_crds_match_the_models():
    assert [str(path) for path, text in generated().items() if path.read_text() != text] == [], (
        "run make generate"
    )


def test_every_field_has_a_description_for_kubectl_explain():
    for definition in crds.definitions():
        found = dict(fields(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))
        assert {".status.conditions", ".status.observedGeneration"} <= found.keys()
        assert [path for path, field in found.items() if not field.get("description")] == []


@pytest.mark.parametrize(
    ("text", "expected"), [("120s", 120), ("1h30m", 5400), ("1.5m", 90), ("1m500ms", 60.5)]
)
def test_durations_read_as_kubernetes_reads_them(text, expected):
    assert seconds(text) == expected
