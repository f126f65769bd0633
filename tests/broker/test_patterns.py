"""What the patterns of a policy may cost."""

import pytest

from tests.support.broker import example, granted

pytestmark = pytest.mark.slow


def test_a_pattern_that_would_never_end_refuses_the_call_and_deadlines_still_hold(rig):
    rig.give(granted(denyArgs=["^(a+)+$"], timeout="300ms"))
    with rig.spawn("do", "echo up; exec sleep 300") as running:
        assert running.stdout.readline() == b"up\n"
        result = rig.run("do", "true", "a" * 80 + "!")
        assert (result.returncode, b"patterns took over 1 s" in result.stderr) == (126, True)
        assert running.wait(20) == 124
    assert rig.run("do", "true", "aa").returncode == 126
    assert rig.run("do", "true", "b").returncode == 0


@pytest.mark.parametrize("name", ["gh", "rclone"])
@pytest.mark.parametrize("unit", [",", "a", ".", "#", "a/", "a.", "-"])
def test_the_shipped_patterns_get_through_the_longest_argument(rig, name, unit):
    rig.give(granted(denyArgs=example(name)["spec"]["policy"]["denyArgs"]))
    result = rig.run("do", "true", "x" + unit * (120_000 // len(unit)))
    assert (result.returncode, result.stderr) == (0, b"")
