"""Every worker runs an operation before it makes its strategy.

report: https://github.com/tensorflow/tensorflow/issues/34568
kind: TFJob
replica: any
error: 'RuntimeError: Collective ops must be configured at program startup'
"""

import tensorflow as tf

print(tf.constant(1.0) + 1)
tf.distribute.MultiWorkerMirroredStrategy()
