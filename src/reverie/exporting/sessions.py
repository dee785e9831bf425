"""Runs a graph in ONNX Runtime, quietly and on the CPU."""

from typing import Any

import onnxruntime

FATAL_ONLY = 4


def open_session(content: bytes, optimises: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
