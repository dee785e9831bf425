"""The guards are called directly or given mocks, so these tests open no connection even when they fail."""

import os
import subprocess
import sys

import offline
import pytest

NOTES_THE_VARIABLE = """
import os, sys

def stop_at_onnxruntime(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(stop_at_onnxruntime)
import reverie.exporting.onnx_file
"""


def test_the_tests_may_call_this_machine_alone():
    sys.audit("socket.connect", None, ("127.0.0.1", 80))
    with pytest.raises(PermissionError, match="not this machine"):
        sys.audit("socket.connect", None, ("elsewhere.invalid", 80))


def test_a_ray_head_in_the_tests_home_does_not_ask_which_cloud_it_is_on(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(True))
    usage_lib.get_cluster_config_to_report(offline.ray_home(tmp_path / "home") / "ray_bootstrap_config.yaml")
    assert not asked
    usage_lib.get_cluster_config_to_report(tmp_path / "ray_bootstrap_config.yaml")
    assert asked


def test_export_turns_telemetry_off_before_it_imports_onnx_runtime():
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", NOTES_THE_VARIABLE], env=variables, capture_output=True, text=True)
    assert done.stdout == "1\n", done.stderr
