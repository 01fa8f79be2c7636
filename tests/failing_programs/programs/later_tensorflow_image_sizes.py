"""One image in the second worker's share was never resized.

report: https://github.com/isikdogan/deep_learning_tutorials/issues/2
kind: TFJob
replica: worker-1
error: Cannot add tensor to the batch
"""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights = tf.Variable(tf.ones([3]))


def images(context):
    sizes = tf.data.Dataset.from_tensor_slices([8] * 41 + [12] + [8] * 22)
    share = sizes.shard(context.num_input_pipelines, context.input_pipeline_id)
    return share.map(lambda size: tf.random.uniform([size, size, 3])).batch(4).prefetch(2)


@tf.function
def train_step(batches):
    losses = strategy.run(lambda batch: tf.reduce_mean(batch * weights), args=(next(batches),))
    return strategy.reduce("MEAN", losses, axis=None)


batches = iter(strategy.distribute_datasets_from_function(images))
for step in range(8):
    print(f"Step {step}: loss {float(train_step(batches)):.4f}", flush=True)
