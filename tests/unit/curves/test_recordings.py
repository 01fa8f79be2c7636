"""The reader on the output of real programs, as a cluster's log holds it."""

import json
from pathlib import Path

import pytest

from slipway.curves.final_values import final_values
from slipway.curves.reader import LogReader
from slipway.output.lines import OutputDecoder
from slipway.output.redraws import RedrawScreen
from tests.unit.curves.reading import positions_of, read, values_of

RECORDINGS = Path(__file__).with_name("recordings")


def redraws(name, size=97):
    text = (RECORDINGS / f"{name}.log").read_bytes().decode()
    screen = RedrawScreen()
    lines = [line for start in range(0, len(text), size) for line in screen.write(text[start : start + size])]
    return [line.text for line in lines + screen.close()]


def own_record(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


def progress_of(name):
    reader = LogReader()
    seen = []
    for line in redraws(name):
        reader.read(line)
        seen += filter(None, [reader.progress()])
    return seen


def test_the_trainers_curves_are_its_own_history():
    reading = read(redraws("trainer"))
    history = own_record("trainer")
    left_out = {"step", "epoch", "eval_runtime", "train_runtime", "total_flos"}
    assert values_of(reading).keys() == {name for entry in history for name in entry} - left_out
    for curve in reading.curves:
        entries = [entry for entry in history if curve.name in entry]
        assert values_of(reading)[curve.name] == pytest.approx([each[curve.name] for each in entries], 1e-3)
        assert positions_of(curve) == [[each["epoch"] for each in entries]]
    assert [curve.name for curve in reading.curves[:3]] == ["loss", "train_loss", "eval_loss"]


@pytest.mark.parametrize(
    ("name", "others"), [("keras_fit", set()), ("lightning_fit", {"train_loss"}), ("tqdm_bars", set())]
)
def test_curves_are_the_programs_own_record(name, others):
    found = values_of(read(redraws(name)))
    expected = own_record(name)
    assert found.keys() == expected.keys() | others
    for metric, values in expected.items():
        assert found[metric] == pytest.approx(values, 5e-3)


def test_bars_that_start_again_give_one_rising_line():
    (loss, _) = read(redraws("tqdm_bars")).curves
    assert positions_of(loss) == [list(range(1, 13))]
    (train_loss, _) = read(redraws("lightning_fit")).curves
    assert positions_of(train_loss) == [[batch / 8 for batch in range(1, 25)]]


def test_pytorchs_examples_keep_training_and_testing_apart():
    mnist = values_of(read(redraws("pytorch_mnist")))
    assert (mnist.pop("loss")[:2], len(mnist)) == ([2.30237, 1.666153], 2)
    assert mnist == {"test_loss": [0.0024, 0.0004], "test_accuracy": [100, 100]}
    assert values_of(read(redraws("pytorch_language_model"))) == {
        "loss": [7.95, 7.46],
        "ppl": [2841.15, 1743.84],
        "lr": [20, 20],
        "valid_loss": [6.05, 6.13],
        "valid_ppl": [426.08, 459.47],
        "test_loss": [6.05],
        "test_ppl": [426.08],
    }
    imagenet = values_of(read(redraws("pytorch_imagenet")))
    assert imagenet.keys() == {"loss", "acc@1", "acc@5", "test_loss", "test_acc@1", "test_acc@5"}
    assert (imagenet["acc@1"], imagenet["test_acc@5"][-1]) == ([0, 37.5, 12.5, 50, 37.5, 37.5], 65.625)


def test_progress_is_that_of_the_outermost_count():
    trainer = [each for each in progress_of("trainer") if each.text.startswith("step")]
    assert {each.text.partition("/")[2] for each in trainer} == {"40"}
    assert "epochs 2/3" in [each.text for each in progress_of("tqdm_bars")]
    keras = [each.fraction for each in progress_of("keras_fit") if each.text.endswith("/3")]
    assert keras == sorted(keras)
    assert (keras[0], len(set(keras)) > 5, keras[-1] > 0.66) == (0, True, True)
    assert "epoch 1, 4/8 (50% of this epoch)" in " ".join(map(str, progress_of("lightning_fit")))


@pytest.mark.parametrize(("name", "metric"), [("lightning_fit", "val_loss"), ("keras_fit", "val_accuracy")])
def test_final_values_come_from_what_a_terminal_is_left_with(name, metric):
    decoder = OutputDecoder()
    lines = decoder.write((RECORDINGS / f"{name}.log").read_bytes()) + decoder.close()
    kept = final_values({"job-master-0": [line.text for line in lines]})
    assert float(kept[metric]) == pytest.approx(own_record(name)[metric][-1], 5e-3)


def test_no_traceback_or_launcher_of_a_failing_program_gives_a_metric():
    recordings = list((RECORDINGS.parents[2] / "failing_programs/recordings").glob("*.txt"))
    names = {name for file in recordings for name in values_of(read(file.read_text().splitlines()))}
    others = {"mean_squared_error", "train_samples_per_second", "train_steps_per_second"}
    assert len(recordings) > 50
    assert names == {"loss", "train_loss", "grad_norm", "learning_rate", "nan_count"} | others
