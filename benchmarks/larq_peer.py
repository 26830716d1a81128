"""Larq Compute Engine as a peer. It needs an environment of its own, so this runs as a script and answers in JSON.

Arguments: the threads, and a JSON list of [channels in, channels out, kernel, size, batch].
"""

import json
import statistics
import sys
import time

import larq
import larq_compute_engine
import numpy as np
import tensorflow as tf


def seconds(threads, inputs, outputs, kernel, size, batch):
    """One-padding is its fast path."""
    binary = {"input_quantizer": "ste_sign", "kernel_quantizer": "ste_sign", "use_bias": False}
    layer = larq.layers.QuantConv2D(outputs, kernel, padding="same", pad_values=1.0, **binary)
    model = tf.keras.Sequential([tf.keras.Input((size, size, inputs), batch), layer])
    converted = larq_compute_engine.convert_keras_model(model)
    interpreter = larq_compute_engine.testing.Interpreter(converted, num_threads=threads).interpreter
    x, times = [np.random.default_rng(0).standard_normal((batch, size, size, inputs), np.float32)], []
    for _ in range(30 if batch == 1 else 5):
        start = time.perf_counter()
        interpreter.predict(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


if __name__ == "__main__":
    print(json.dumps([seconds(int(sys.argv[1]), *case) for case in json.loads(sys.argv[2])]))
