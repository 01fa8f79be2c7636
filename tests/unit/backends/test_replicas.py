"""The names that users may type for a replica."""

import pytest

from slipway.backends.replicas import pick_replica
from slipway.errors import UserError

PODS = ["job-master-0", "job-worker-0", "job-worker-1", "job-worker-11", "job-node-0-0", "job-node-0-1"]


@pytest.mark.parametrize(
    ("typed", "pod"),
    [
        ("job-worker-1", "job-worker-1"),
        ("worker-1", "job-worker-1"),
        (" Worker-1", "job-worker-1"),
        ("11", "job-worker-11"),
        ("node-0", "job-node-0-0"),
        ("node-1", "job-node-0-1"),
        ("node-0-1", "job-node-0-1"),
    ],
)
def test_a_replica_goes_by_its_pods_name_or_a_short_form(typed, pod):
    assert pick_replica(typed, "job", PODS) == pod


@pytest.mark.parametrize(("typed", "said"), [("1", "ambiguous.*node-0-1, worker-1$"), ("ps-0", "master-0")])
def test_any_other_name_gets_the_choices(typed, said):
    with pytest.raises(UserError, match=said):
        pick_replica(typed, "job", PODS)
