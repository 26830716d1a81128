"""ONNX Runtime as a peer, in float32 and with static int8 quantisation."""

import logging
import tempfile
import warnings
from pathlib import Path

import onnxruntime
import torch
from onnxruntime import quantization


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x.numpy()}])

    def get_next(self):
        return next(self.batches, None)


def sessions(module, x):
    """A function for each precision, which takes a batch of any size."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Its threads would otherwise spin on after a run, and slow whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paths = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(module, (x,), paths[0], input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False)
        kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
        quantization.quantize_static(*paths, _Samples(x), **kinds)
        loaded = [onnxruntime.InferenceSession(path, options) for path in paths]
    return [lambda batch, session=session: session.run(None, {"x": batch.numpy()}) for session in loaded]
