import io
import math
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.backends.comparison import MeasuredJob, charts_of, restarts_of
from slipway.cli.charts import chart_lines
from slipway.cli.metric_files import describe_values, write_csv
from slipway.curves.collector import CurveCollector
from slipway.curves.final_values import brief_values, final_values
from slipway.curves.reader import LogReader
from slipway.output.redraws import RedrawSampler
from tests.unit.curves.reading import positions_of, read, values_of

LINES = {
    "step=3 loss=0.5 tokens=4,096": {"loss": 0.5, "tokens": 4096},
    "\ufeffLoss: -1.5e-3\r": {"loss": -0.0015},
    "step 3: train loss 4.27, val loss 4.25": {"train_loss": 4.27, "val_loss": 4.25},
    "iter 10: loss 3.1, time 20.5ms, mfu 38.50%": {"loss": 3.1, "mfu": 38.5},
    "rank 0: epoch 2/5, loss 0.1200": {"loss": 0.12},
    """{'step': 1, 'mean reward': 2.5, 'val loss': 1}""": {"mean_reward": 2.5, "val_loss": 1},
    "held-out accuracy: 0.975": {"held-out_accuracy": 0.975},
    '{"ts": 1798563575.5, "pid": 7, "lineno": 9, "step": 2, "train/loss": 0.5}': {"train/loss": 0.5},
    '{"step": 2, "train": {"loss": 0.5}, "val": {"loss": 0.7}}': {"loss": 0.5, "val_loss": 0.7},
    "{'loss': tensor(0.25, device='cuda:0'), 'epoch': 1.0}": {"loss": 0.25},
    "2026-01-02 03:04:05,678 INFO train.py:42 10.0.0.7:29500 loss:0.5 top1=71.2": {"loss": 0.5, "top1": 71.2},
    "INFO:tensorflow:loss = 0.69, step = 100 (0.2 sec)": {"loss": 0.69},
    "[3]\tvalidation_0-logloss:0.61": {"validation_0-logloss": 0.61},
    "\x1b[32mloss\x1b[0m=\x1b[1m0.5\x1b[0m f1=.5": {"loss": 0.5, "f1": 0.5},
    "step 1 loss=0.5 eta: 0:01:20 now=12:30:01 master=10.0.0.1 day=2026-01-02 torch=2.6.0": {"loss": 0.5},
    "step 1 loss=0.5 port=29500 line: 12 start_time=1798563575.5 took=3.5s sha=12ab34": {"loss": 0.5},
    "step 1 <b>loss</b>=0.5 =cmd()=2 acc=0.1": {"acc": 0.1},
}


@pytest.mark.parametrize("line", LINES)
def test_what_a_line_holds(line):
    assert {curve.name: curve.last for curve in read([line]).curves} == LINES[line]


@pytest.mark.parametrize(
    "line",
    [
        "Namespace(lr=0.01, batch_size={n}, momentum=0.9, loss_scale=128, epochs=3)",
        '  File "train.py", line {n}, in loss',
        "    loss = {n}.0",
        "12:0{n}:07 listening on 10.0.0.{n}:80, version: 1.{n}",
        "  exitcode  : {n} (pid: 12{n})",
        "loss.py:{n}: UserWarning: files: {n}",
        "time: 17985635{n}.25 elapsed={n}.5",
    ],
)
def test_what_is_no_metric_even_if_it_changes(line):
    assert read([line.format(n=n) for n in (1, 2, 3)]).curves == []


def test_an_unknown_name_counts_once_it_changes():
    assert values_of(read(["gap=0.5", "pi=3.14", "gap=0.25", "pi=3.14"])) == {"gap": [0.5, 0.25]}


POSITIONS = {
    "steps that start again in each epoch": (
        [f"Epoch [{epoch}/2], Step [{step}/10], Loss: 1.0" for epoch in (1, 2) for step in (5, 10)],
        ("step", [[5, 10, 15, 20]]),
    ),
    "no count": (["loss=3", "loss=2"], ("point", [[1, 2]])),
    "many values in each epoch": (
        [f"epoch {n // 3} loss=1" for n in range(6)],
        ("point", [[1, 2, 3, 4, 5, 6]]),
    ),
    "lines printed behind a bar": (
        [f" 10%|█ | 1/10 [00:01<00:09, 1.0it/s]epoch {epoch} loss=1" for epoch in (1, 2)],
        ("epoch", [[1, 2]]),
    ),
    "two ranks in one log": (
        [f"[rank{rank}]: rank {rank} step {step} loss=1" for step in (1, 2) for rank in (0, 1)],
        ("step", [[1, 2]]),
    ),
    "a restart in place": (
        [f"step {step} loss=1" for step in (1, 2, 3, 4, 2, 3)],
        ("step", [[1, 2, 3, 4], [2, 3]]),
    ),
}


@pytest.mark.parametrize(("lines", "expected"), POSITIONS.values(), ids=POSITIONS)
def test_where_values_are_placed(lines, expected):
    (curve,) = read(lines).curves
    assert (curve.axis, positions_of(curve)) == expected


def test_a_series_survives_restarts_and_comes_from_the_replica_that_prints_it():
    collector = CurveCollector()
    for attempt, steps in enumerate([(1, 2, 3), (3, 4), (5, 6)]):
        for replica in ("job-worker-1", "job-master-0"):
            reader = collector.reader(replica)
            reader.begin_run(attempt)
            for step in steps:
                reader.read(f"step {step} loss=1" + (" acc=1" if "worker" in replica else ""))
    loss, accuracy = collector.result(None).curves
    assert (loss.replica, accuracy.replica) == ("job-master-0", "job-worker-1")
    assert list(restarts_of(loss)) == [(3, "attempt 1"), (5, "attempt 2")]


def test_values_that_are_not_finite_are_left_out_with_a_note():
    reading = read(
        [f"step {step} loss={value}" for step, value in enumerate(["1", "-inf", "1e999", "2", "NaN"])]
    )
    assert values_of(reading) == {"loss": [1, 2]}
    assert reading.notes == ["loss was NaN or infinite 3 times, first at step 1; such values are left out"]
    assert describe_values({"loss": reading.curves[0].last}) == {"loss": "nan"}


def test_ten_thousand_names_do_not_crowd_out_the_loss():
    lines = [f"step 1 {' '.join(f'name{row}x{n}=1.5' for n in range(100))}" for row in range(100)]
    reading = read([*lines, "step 2 loss=0.5"])
    assert (len(reading.curves), reading.curves[0].name) == (51, "loss")
    assert "--metric" in reading.notes[0]
    assert values_of(read(lines[-2:], only=["NAME99x7 "])) == {"name99x7": [1.5]}


@pytest.mark.parametrize(
    "line", ['{"step": 1, "=cmd|x!A1": 0.5}', '{"step": 1, "\\u51c6\\u786e": 0.5}', "step 1 <b>x</b>=0.5"]
)
def test_a_name_that_cannot_be_read_is_left_out_whole_with_a_note(line):
    reading = read([line])
    assert (reading.curves, "hold markup" in reading.notes[0]) == ([], True)


def test_a_list_shows_the_loss_and_what_says_most_about_the_model():
    assert brief_values({"loss": 1, "train_loss": 2, "val_loss": 3}) == ["loss=1", "val_loss=3"]
    assert brief_values({"loss": 1, "val_loss": 3, "acc": 4}) == ["loss=1", "acc=4"]


def test_thinning_keeps_every_spike_and_both_ends():
    spikes = {777: 50.0, 7001: -50.0}
    lines = [f"step {step} loss={spikes.get(step, math.sin(step))}" for step in range(10_000)]
    (curve,) = read(lines, max_points=100).curves
    (stretch,) = curve.stretches
    kept = dict(zip(stretch.positions, stretch.values, strict=True))
    assert (curve.size, len(kept) < 200, min(kept), max(kept)) == (10_000, True, 0, 9999)
    assert spikes.items() <= kept.items()


PROGRESS = {
    "steps": (["step 10/100 loss=1", "step 20/100 loss=1"], "step 20/100 (20%), about 1m20s left"),
    "closed epochs": (["epoch 1/4 loss=1", "epoch 2/4 loss=1"], "epoch 2/4 (50%), about 20s left"),
    "epochs from 0": (["Epoch 0/4", "Epoch 1/4"], "epoch 1/4 (25%), about 30s left"),
    "steps of an epoch": (
        ["epoch 2/4 step 1/10", "epoch 2/4 step 2/10"],
        "epoch 2/4 (30%), about 4m40s left",
    ),
    "steps of the job": (
        ["epoch 2/4 step 11/40", "epoch 2/4 step 12/40"],
        "epoch 2/4 (30%), about 4m40s left",
    ),
    "a bar": ([" 25%|██ | 5/20 [00:10<1:02:03,  2.0s/it]"], "step 5/20 (25%), about 1h2m left"),
    "a bar with units": (["data:  75%|█| 900k/1.20M [00:10<00:03, 9kB/s]"], "data (75%), about 3s left"),
    "a bar that has wiped itself": ([" 25%|██ | 5/20 [00:10<00:30,  2.0s/it]", " " * 40], "None"),
    "a complete count": (["step 100/100"], "None"),
    "nonsense": (["step 7/0", "step nan/inf", "on 12/29", "step 9/5"], "None"),
}


@pytest.mark.parametrize(("lines", "expected"), PROGRESS.values(), ids=PROGRESS)
def test_progress(lines, expected):
    reader = LogReader()
    for number, line in enumerate(lines):
        reader.read(line, (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=10 * number)).isoformat())
    assert str(reader.progress()) == expected


def test_a_status_keeps_few_values_and_no_credential():
    lines = [f"step {n} loss={n} db_password={n}.5 api_key={n}.5 account=123456" for n in (1, 2)]
    assert final_values({"a": lines}) == {"loss": "2"}
    assert len(final_values({"a": [f"loss{'_x' * n}=1" for n in range(500)]})) == 12


def test_no_cell_of_a_csv_is_a_formula():
    reading = read(["loss=1", "loss=-2"])
    curve = reading.curves[0]._replace(name="=1+1", replica=" @x")
    written = io.StringIO()
    write_csv([MeasuredJob(None, None, "-job", reading._replace(curves=[curve]))], written)
    assert written.getvalue().splitlines()[2] == "'-job,' @x,'=1+1,0,point,2.0,-2.0"


def test_a_long_runs_bars_are_sampled_ever_more_slowly_but_their_end_is_kept():
    sampler = RedrawSampler()
    bar = "1/9 [00:01<00:02, 1it/s, loss={}]"
    kept = [row for second in range(0, 10**6, 10) for row in sampler.sample((bar.format(second),), second)]
    assert 5000 < len(kept) < 25_000
    assert sampler.sample((), 10**6) == [bar.format(10**6 - 10)]
    assert sampler.sample(("1/9 [00:01<00:02, 1it/s]",), 10**7) == []


WORDS = [
    "loss",
    "step",
    "epoch",
    "rank",
    "=",
    ": ",
    " ",
    "/",
    "[",
    "]",
    "%|",
    "| ",
    " [00:01<00:02, ",
    "#",
    ",",
]
NUMBERS = ["0", "1", "7", "1,000", "nan", "-inf", "1e308", "-1e308", "1e-320", "9" * 400, "İnf", "٣", "."]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.lists(st.sampled_from(WORDS + NUMBERS), max_size=14).map("".join), max_size=6), st.data())
def test_whatever_is_printed_can_be_read_and_drawn(lines, data):
    pairs = data.draw(st.lists(st.tuples(st.sampled_from(NUMBERS), st.sampled_from(NUMBERS)), max_size=20))
    reading = read([*lines, *(f"step {step} loss={value}" for step, value in pairs), *lines], max_points=8)
    assert reading.progress is None or 0 <= reading.progress.fraction < 1
    for chart in charts_of([MeasuredJob(None, None, "job", reading)]):
        assert len(list(chart_lines(chart, ["job"], 60))) >= 12
