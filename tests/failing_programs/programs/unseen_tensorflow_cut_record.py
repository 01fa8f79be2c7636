"""One worker's TFRecord file was cut short. The error comes from inside a graph, under absl.

report: https://github.com/google/automl/issues/902
kind: TFJob
replica: worker-1
error: truncated record
"""

import json
import os
import tempfile

import tensorflow as tf
from absl import app, logging

INDEX = json.loads(os.environ["TF_CONFIG"])["task"]["index"]


def copy_shard(folder):
    path = f"{folder}/train-{INDEX}.tfrecord"
    with tf.io.TFRecordWriter(path) as writer:
        for _ in range(12):
            writer.write(tf.io.serialize_tensor(tf.ones(4)).numpy())
    if INDEX == 1:
        os.truncate(path, os.path.getsize(path) // 2 + 20)
    return path


def main(arguments):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    @tf.function
    def step(batches):
        sums = strategy.run(tf.reduce_sum, args=(next(batches),))
        return strategy.reduce("SUM", sums, axis=None)

    with tempfile.TemporaryDirectory() as folder:
        records = tf.data.TFRecordDataset(copy_shard(folder))
        batches = iter(records.map(lambda record: tf.io.parse_tensor(record, tf.float32)).batch(2))
        for number in range(6):
            logging.info("step %d: %s", number, step(batches).numpy())


app.run(main)
