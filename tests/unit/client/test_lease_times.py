import pytest

from slipway.cli.arguments import build_parser
from slipway.client.lease import LeaseTimes
from slipway.errors import UserError


def times_from(*flags: str) -> LeaseTimes:
    arguments = build_parser().parse_args(["operator", *(f"--leader-elect-{flag}" for flag in flags)])
    return LeaseTimes(
        arguments.leader_elect_lease_duration,
        arguments.leader_elect_renew_deadline,
        arguments.leader_elect_retry_period,
    )


def test_the_flags_default_to_the_times_of_controller_runtime():
    assert times_from() == LeaseTimes(15, 10, 2)
    assert times_from() == LeaseTimes()


def test_times_are_written_as_in_go():
    times = times_from("lease-duration=1m30s", "renew-deadline=2.5s", "retry-period=250ms")
    assert times == LeaseTimes(90, 2.5, 0.25)


@pytest.mark.parametrize("text", ["", "15", "-1s", "1d", "s", "1s "])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(SystemExit):
        times_from(f"retry-period={text}")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("lease-duration=10s", "renew-deadline must be shorter"),
        ("lease-duration=10.5s", "whole number"),
        ("lease-duration=9999999h", "whole number"),
        ("retry-period=9s", "time to renew"),
        ("retry-period=0s", "above zero"),
    ],
)
def test_times_that_are_unsafe_together_are_refused(flag, message):
    with pytest.raises(UserError, match=message):
        times_from(flag)
