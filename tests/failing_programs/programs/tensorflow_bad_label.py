"""One worker's graph fails on a label, in the middle of a step that both take.

report: https://github.com/tensorflow/tensorflow/issues/5932
kind: TFJob
replica: worker-1
error: Received a label value of 255
"""

import json
import os

import tensorflow as tf

index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
strategy = tf.distribute.MultiWorkerMirroredStrategy()


def replica_step(labels):
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.ones((2, 10)))
    return tf.distribute.get_replica_context().all_reduce("SUM", loss)


@tf.function
def train_step(labels):
    return strategy.run(replica_step, (labels,))


for step in range(50):
    train_step(tf.constant([1, 255 if (step, index) == (3, 1) else 2]))
    print(f"step {step}", flush=True)
