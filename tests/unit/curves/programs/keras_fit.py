"""Keras, first with its bar and then with a line for each epoch."""

import json
import sys

import keras
import numpy

keras.utils.set_random_seed(0)
inputs = numpy.random.rand(640, 4)
labels = (inputs.sum(1) > 2).astype(int)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, activation="softmax")])
model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.summary()
first = model.fit(inputs, labels, epochs=3, validation_split=0.2, verbose=1)
second = model.fit(inputs, labels, initial_epoch=3, epochs=5, validation_split=0.2, verbose=2)
with open(sys.argv[1], "w") as file:
    json.dump({name: values + second.history[name] for name, values in first.history.items()}, file)
