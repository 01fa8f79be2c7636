"""Trains one network on every worker to tell three species of iris apart."""

import numpy as np
import tensorflow as tf

STEPS = 90
HELD_OUT = 30

strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Finds its peers in TF_CONFIG.
worker, workers = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
tf.keras.utils.set_random_seed(0)

table = np.random.default_rng(0).permutation(np.loadtxt("iris.csv", delimiter=",", dtype=np.float32))
features, labels = table[:, :-1], table[:, -1].astype(np.int32)
features = (features - features[HELD_OUT:].mean(0)) / features[HELD_OUT:].std(0)
mine = slice(HELD_OUT + worker, None, workers)

with strategy.scope():
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Input([4]), layers.Dense(16, "relu"), layers.Dense(3)])
    optimizer = tf.keras.optimizers.Adam(0.02)


def learn_from_my_share():
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels[mine], model(features[mine]))
        loss = tf.reduce_sum(losses) / (len(table) - HELD_OUT)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply(gradients, model.trainable_variables)  # Sums those of all workers.
    return loss


# A loop of our own, because Keras 3's fit() fails under this strategy.
@tf.function
def train_step():
    return strategy.reduce("SUM", strategy.run(learn_from_my_share), axis=None)


for step in range(1, STEPS + 1):
    loss = float(train_step())
    if step % 30 == 0:
        print(f"worker {worker} of {workers}: step {step}/{STEPS}, loss {loss:.4f}")

if worker == 0:
    accuracy = np.mean(np.argmax(model(features[:HELD_OUT]), axis=1) == labels[:HELD_OUT])
    print(f"held-out accuracy: {accuracy:.3f}")
