"""Lines in the formats of well-known programs, with made-up values. Every curve that is found is listed."""

import pytest

from tests.unit.curves.reading import read

BAR = "100%|████| 4/4 [00:01<00:00,  2.66it/s]"
YOLO = [
    "      Epoch    GPU_mem   box_loss  Instances       Size",
    "       {n}/20      1.19G      0.{n}          2        640: 100% ━━━━━━ 11/11 1.6it/s 7.0s",
    "        Class     Images      Box(P    mAP50  mAP50-95): " + BAR,
    "          all          7        0.5      0.{n}      0.25",
    "          cat          7        0.9      0.9      0.9",
]
# Each is printed for n = 1 and n = 2.
ROUNDS = {
    "nanoGPT": (
        ["step {n}: train loss 5.{n}, val loss 6.{n}", "iter {n}: loss 0.{n}, time 13.8{n}ms"],
        {"loss": "step 1=0.1 2=0.2", "train_loss": "step 1=5.1 2=5.2", "val_loss": "step 1=6.1 2=6.2"},
    ),
    "timm": (
        [
            "Train: {n} [  10/20 ( 50%)]  Loss: 0.{n} (6.8)  Time: 0.3{n}s,  400.3/s  Data: 0.{n} (0.04)",
            "Test: [   0/30]  Time: 6.5 (6.5)  Acc@1:   9.0 (  9.0)",
            "Test: [  30/30]  Time: 3.8 (0.7)  Acc@1:   0.0 (  7.{n})",
        ],
        {"loss": "epoch 0.5=0.1 1.5=0.2", "test_acc@1": "epoch 0.5=7.1 1.5=7.2"},
    ),
    "Megatron": (
        [
            " iteration {n}/ 90 | elapsed time per iteration (ms): 8{n}.0 | learning rate: {n}.0E-01 |"
            " global batch size:  32 | lm loss: {n}.0E+00 | loss scale: 1.0 | grad norm: 3.0 |"
            " params norm: 4.0 | number of nan iterations:   0 |",
            " validation loss at iteration {n} | lm loss value: 6.{n}E+00 | ",
        ],
        {
            "loss": "step 1=1 2=2",
            "validation_loss": "step 1=6.1 2=6.2",
            "learning_rate": "step 1=0.1 2=0.2",
            "grad_norm": "step 1=3 2=3",
            "params_norm": "step 1=4 2=4",
            "nan_iterations": "step 1=0 2=0",
        },
    ),
    "fairseq": (
        [
            "train_inner | epoch 00{n}:    5 / 10 loss=0.{n}, num_updates={n}5, train_wall={n}, wall={n}0",
            "train | epoch 00{n} | loss 3.{n} | num_updates {n}9",
        ],
        {"loss": "step 15=0.1 25=0.2", "epoch_loss": "step 19=3.1 29=3.2"},
    ),
    "XGBoost": (
        ["[{n}0]\ttrain-rmse:0.{n}\teval-error:0.{n}5"],
        {"train-rmse": "step 10=0.1 20=0.2", "eval-error": "step 10=0.15 20=0.25"},
    ),
    "LightGBM": (
        [
            "[LightGBM] [Info] Start training from score -0.00{n}",
            "[{n}0]\ttraining's auc: 0.9{n}\tvalid_1's auc: 0.8{n}",
            "Early stopping, best iteration is:",
            "[3]\ttraining's auc: 0.5\tvalid_1's auc: 0.5",
        ],
        {"training_auc": "step 10=0.91 20=0.92", "valid_1_auc": "step 10=0.81 20=0.82"},
    ),
    "CatBoost": (["{n}0:\tlearn: 0.{n}\ttotal: 5{n}ms\tremaining: {n}s"], {"learn": "step 10=0.1 20=0.2"}),
    "torchtune": (["1|{n}00|Loss: 0.{n}: " + BAR], {"loss": "step 100=0.1 200=0.2"}),
    "YOLO": (
        YOLO,
        {
            "box_loss": "epoch 1=0.1 2=0.2",
            "map50": "epoch 1=0.1 2=0.2",
            "map50_95": "epoch 1=0.25 2=0.25",
            "precision": "epoch 1=0.5 2=0.5",
        },
    ),
    "MMEngine": (
        [
            "INFO - Epoch(train)  [{n}][  5/10]  eta: 5:12:01  data_time: 0.0{n}  loss: 0.{n}",
            "INFO - Epoch(val) [{n}][7/7]    coco/bbox_mAP: 0.3{n}  time: 0.0{n}",
        ],
        {"loss": "epoch 0.5=0.1 1.5=0.2", "val_coco/bbox_map": "epoch 0.5=0.31 1.5=0.32"},
    ),
    "PyTorch's quickstart": (
        ["Epoch {n}", "loss: 0.{n}  [ 300/600]", "Test Error: ", " Avg loss: 9.{n} "],
        {"loss": "epoch 0.5=0.1 1.5=0.2", "test_loss": "epoch 0.5=9.1 1.5=9.2"},
    ),
    "Stable-Baselines3": (
        ["|    time_elapsed | {n}.5  |", "|    value_loss   | 0.{n}     |"],
        {"value_loss": "point 1=0.1 2=0.2"},
    ),
    "an epoch's summary": (
        ["epoch {n} step {n}0 loss=0.{n}", "epoch {n} average loss: 5.{n}"],
        {"loss": "step 10=0.1 20=0.2", "epoch_loss": "epoch 1=5.1 2=5.2"},
    ),
    "COCO": (
        [
            " Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.{n}",
            " Average Precision  (AP) @[ IoU=0.75      | area=   all | maxDets=100 ] = 0.9",
        ],
        {"ap50_95": "point 1=0.1 2=0.2"},
    ),
    "a bar for validation between those for training": (
        [
            f"{title}: 50%|█ | {count} [00:01<00:02, 1it/s, loss=0.{{n}}{count[0]}]"
            for title, count in (("Train", "2/8"), ("Train", "8/8"), ("Val", "1/3"), ("Val", "3/3"))
        ],
        {"loss": "step 2=0.12 8=0.18 10=0.22 16=0.28", "val_loss": "step 1=0.11 3=0.13 4=0.21 6=0.23"},
    ),
    "two losses": (
        ["step {n} policy loss: 0.{n}, value loss: {n}"],
        {"policy_loss": "step 1=0.1 2=0.2", "value_loss": "step 1=1 2=2"},
    ),
    "the best so far": (
        ["epoch {n} Val. Acc: 0.{n}", "Best val Acc: 0.9"],
        {"val_acc": "epoch 1=0.1 2=0.2", "best_val_acc": "epoch 1=0.9 2=0.9"},
    ),
    "ranks with a tag": (
        ["[rank0]: step {n} loss=0.{n}", "[rank1]: step {n} loss=9"],
        {"loss": "step 1=0.1 2=0.2"},
    ),
    "settings, durations and names of files": (
        [
            "Namespace(epoch=10, lr=0.{n}, aux_loss=0.4, batch_size=8, weight_decay=0.01)",
            "step {n} loss=0.{n} batch_size=8 duration=0.{n} step_ms={n}.5 batch_cost: 0.{n} s",
            "Saved /ckpt/epoch=0-step=7 best/val_loss=0.{n}.ckpt after GET /metrics?wait=3.{n}",
        ],
        {"loss": "step 1=0.1 2=0.2"},
    ),
}


def written(curve):
    (stretch,) = curve.stretches
    points = zip(stretch.positions, stretch.values, strict=True)
    return " ".join([curve.axis, *(f"{position:g}={value:g}" for position, value in points)])


@pytest.mark.parametrize(("lines", "expected"), ROUNDS.values(), ids=ROUNDS)
def test_curves_of(lines, expected):
    reading = read([line.format(n=n) for n in (1, 2) for line in lines])
    assert {curve.name: written(curve) for curve in reading.curves} == expected


def test_progress_does_not_repeat_the_values_in_a_bars_description():
    reading = read(["2|60|Loss: 0.5:  50%|██  | 2/4 [00:01<00:02,  2.66it/s]"])
    assert reading.progress.text == "epoch 2, 2/4"
