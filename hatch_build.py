"""Builds the CPU kernels when reverie is installed. If that fails, the install goes on without them."""

import platform
import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = runpy.run_path(str(Path(self.root, "src/reverie/kernels/build.py")))["build"]
        self._scratch = tempfile.TemporaryDirectory()
        try:
            if version == "editable":
                build()
                return
            libraries = build(Path(self._scratch.name))
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The CPU kernels could not be built, so training will be slower: {error}")
            return
        build_data["force_include"] |= {str(file): f"reverie/kernels/built/{file.name}" for file in libraries}
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        library, release = platform.libc_ver()
        if library == "glibc":  # they link to nothing else, and PyPI refuses a plain linux tag
            system = system.replace("linux", "manylinux_{}_{}".format(*release.split(".")))
        build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
