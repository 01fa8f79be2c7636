"""What `why` says of silent replicas."""

from slipway.backends.cluster_silence import MAX_LOGS, spread
from slipway.backends.silence import Silence
from slipway.cli.silence import silence_lines


def test_the_longest_silence_comes_first_and_like_ones_are_told_together():
    silences = [
        Silence("job-master-0", 1, "step 9"),
        Silence("job-worker-0", 600, "step 3"),
        Silence("job-worker-1", 605, "step 2"),
        Silence("job-worker-2", 90),
        Silence("job-worker-3", unread="forbidden"),
    ]
    assert list(silence_lines(silences, "job")) == [
        "worker-0, worker-1 have been silent for 10m0s to 10m5s. The last line of worker-1:",
        "  step 2",
        "worker-2 has no output in the log, 1m30s after starting.",
        "master-0 has just written. Its last line:",
        "  step 9",
        "Nothing is known of worker-3: forbidden.",
        "`slipway stacks job` shows where each rank is.",
    ]


def test_a_busy_replica_is_not_called_silent_even_beside_one_that_has_paused():
    silences = [Silence("job-worker-0", 0.4, "step 9"), Silence("job-worker-1", 5, "step 8")]
    assert list(silence_lines(silences, "job"))[::2] == [
        "worker-1 has been silent for 5s. Its last line:",
        "worker-0 has just written. Its last line:",
    ]


def test_a_thousand_replicas_cost_few_reads_and_few_lines():
    chosen = spread(1000)
    assert (len(chosen), min(chosen), max(chosen)) == (MAX_LOGS, 0, 999)
    silences = [Silence(f"job-worker-{index}", index * 100, "x" * 2000) for index in range(1000)]
    assert len("\n".join(silence_lines(silences, "job"))) < 10_000
