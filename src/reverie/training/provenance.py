"""Which of the user's own files a run's results depend on."""

import hashlib
from pathlib import Path

from reverie import plugins
from reverie.training.config import RunConfig


def code_digests(config: RunConfig) -> dict[str, str]:
    """A hash of the user's code as it is now, for each setting that names some."""
    references = {"env.id": config.env.id, "agent.kind": config.agent.kind, "net.torso": config.net.torso}
    files = {key: Path(own.rpartition(":")[0]) for key, own in references.items() if plugins.names_file(own)}
    return {key: hashlib.sha256(file.read_bytes()).hexdigest() for key, file in files.items() if file.is_file()}
