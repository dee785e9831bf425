"""A trained policy as an ONNX file."""

import os

# ONNX Runtime reads this as it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
