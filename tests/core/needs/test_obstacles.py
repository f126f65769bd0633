"""What is said of the needs that a sandbox does not meet, and how the audit shows it."""

import csv
import io

import pytest

from skillberth.helm_values import HelmValues
from skillberth.inventory.query import Query, narrowed
from skillberth.inventory.report import build
from skillberth.inventory.snapshot import ClusterSnapshot
from skillberth.needs import Needs
from skillberth.needs.obstacles import obstacles
from skillberth.needs.offer import Offer
from skillberth_cli.auditing import sheets, tables
from tests.support.objects import holding, session, skill, stored

CALLING = Needs(hosts=("api.tides.org", "tides.internal"))
INSTALLING = Needs(python=("pypdf", "simpy"), inferred=("python:simpy",))
CLOSED = {"internet": False}


def found(needs, spec, integrations=(), values=None):
    offer = Offer.of("work", spec, integrations, HelmValues.model_validate(values or {}))
    return [(obstacle.kind, obstacle.subject) for obstacle in obstacles(needs, offer)]


def test_each_need_that_no_installer_meets_is_named_with_its_remedy():
    needs = Needs(
        python=("torch",),
        programs=("ferryctl", "ffmpeg", "soffice"),
        platforms=("docker", "macos"),
        optional=("python:torch",),
        unknown=("programs:ferryctl", "python:tidelib"),
    )
    said = {obstacle.subject: obstacle.message for obstacle in obstacles(needs)}
    remedies = {
        "docker": "needs Docker",
        "macos": "needs macOS",
        "soffice": "office image",
        "ferryctl": "an image or an Integration",
        "tidelib": "overrides.needs.python",
        "torch": "overrides.needs",
    }
    assert said.keys() == remedies.keys()
    assert [subject for subject, remedy in remedies.items() if remedy not in said[subject]] == []


@pytest.mark.parametrize(
    ("needs", "spec", "expected"),
    [
        (CALLING, {}, [("host", "tides.internal")]),
        (CALLING, {"egress": CLOSED}, [("host", "api.tides.org tides.internal")]),
        (CALLING, {"egress": {**CLOSED, "hosts": ["*.tides.org", "tides.internal"]}}, []),
        (
            Needs(hosts=("tides.org:8443",)),
            {"egress": {**CLOSED, "hosts": ["tides.org"]}},
            [("host", "tides.org:8443")],
        ),
        (INSTALLING, {}, []),
        (INSTALLING, {"dependencies": "declared"}, [("packages", "simpy")]),
        (INSTALLING, {"dependencies": "off"}, [("packages", "pypdf simpy")]),
        (INSTALLING, {"egress": CLOSED}, [("packages", "pypdf simpy")]),
        (Needs(programs=("soffice",)), {"image": "example.com/skillberth/office:1"}, []),
        (Needs(programs=("gcc",), optional=("programs:gcc",)), {"image": "skillberth/office"}, []),
        (Needs(writable=True), {}, []),
        (Needs(writable=True), {"writableSkills": False}, [("writable", "folder")]),
    ],
)
def test_the_profile_decides_what_else_stands_in_the_way(needs, spec, expected):
    assert found(needs, spec) == expected


def test_an_off_that_yaml_has_made_false_is_named_as_it_was_written():
    (obstacle,) = obstacles(INSTALLING, Offer.of("work", {"dependencies": False}, (), HelmValues()))
    assert "has dependencies: off." in obstacle.message


def test_integrations_supply_hosts_and_programs():
    needs = Needs(programs=("ferryctl", "gh"), hosts=("api.tides.org",), unknown=("programs:ferryctl",))
    held = [{"command": "ferryctl"}, {"command": "gh"}, {"http": {"hosts": ["api.tides.org"]}}]
    assert len(found(needs, {"egress": CLOSED})) == 3
    assert found(needs, {"egress": CLOSED}, held) == []


def test_a_mirror_serves_a_closed_profile_for_its_own_installer_only():
    values = {"packageMirrors": {"pypi": "https://mirror.example.com/simple"}}
    needs = Needs(python=("pypdf",), npm=("docx",))
    assert found(needs, {"egress": CLOSED}, values=values) == [("packages", "docx")]


def test_without_network_policies_no_public_host_is_blocked():
    values = {"networkPolicy": {"enabled": False}}
    assert found(Needs(hosts=("api.tides.org",)), {"egress": CLOSED}, values=values) == []


def test_the_audit_shows_needs_and_the_obstacles_of_each_session():
    needs = Needs(keys=("FERRY_TOKEN", "TIDE_API_KEY"), hosts=("api.tides.org",)).to_json()
    status = {"needs": needs, "requiredSecrets": [{"name": "FERRY_TOKEN"}]}
    asleep = {"phase": "Suspended"}
    inventory = build(
        ClusterSnapshot(
            "ns",
            HelmValues(),
            sessions=[session("shut", asleep, profile="closed"), session("open", asleep)],
            skills=[skill("tides", status=status), skill("notes")],
            profiles=[stored("closed", {"egress": CLOSED}), stored("default", {"userSecrets": True})],
        )
    )
    by_session = {each["name"]: [o["subject"] for o in each["obstacles"]] for each in inventory["sessions"]}
    assert by_session == {"open": [], "shut": ["api.tides.org", "TIDE_API_KEY"]}

    def shown(query):
        return "\n".join(tables.inventory_lines(narrowed(inventory, query), query))

    assert "keys: FERRY_TOKEN, TIDE_API_KEY; hosts: api.tides.org" in shown(Query(session="open"))
    assert "which the profile closed blocks" in shown(Query(skill="tides"))
    assert "blocks" not in shown(Query(session="open")) + shown(Query(skill="notes"))
    sheets.write_inventory(inventory, sheet := io.StringIO())
    rows = [row for row in csv.DictReader(io.StringIO(sheet.getvalue())) if row["name"] == "tides"]
    assert {row["session"]: "blocks" in row["obstacles"] for row in rows} == {"open": False, "shut": True}


def test_the_audit_names_the_keys_that_a_running_sessions_user_has_not_stored():
    needs = Needs(keys=("A_TOKEN", "B_TOKEN", "C_TOKEN", "D_TOKEN")).to_json()
    tides = skill(
        "tides", status={"needs": needs, "requiredSecrets": [{"name": "D_TOKEN", "optional": True}]}
    )
    keys = [{"name": "A_TOKEN", "hosts": ["tides.org"]}, {"name": "B_TOKEN", "skills": ["notes"]}]
    snapshot = ClusterSnapshot(
        "ns",
        HelmValues(),
        sessions=[session("one", {**holding(tides), "storedKeys": keys})],
        skills=[tides],
        profiles=[stored("default", {"userSecrets": True})],
    )
    assert [each["subject"] for each in build(snapshot)["sessions"][0]["obstacles"]] == ["B_TOKEN", "C_TOKEN"]
