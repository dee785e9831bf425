import shutil
import sys

import pytest

from reverie.config.layers import replace
from reverie.settings.config import RunConfig
from reverie.settings.provenance import code_digests, code_files

PROJECT = {
    "task.py": "import json, numpy, reverie\nfrom shop.rules import price\nraise SystemExit('never run')\n",
    "shop/__init__.py": "import gymnasium\ngymnasium.register('Shop-v0', entry_point='shop.floor:Floor')\n",
    "shop/floor.py": "def late():\n    from . import till\n    from .stock import shelves\n",
    "shop/rules.py": "import task\nprice = 1\n",
    "shop/till.py": "",
    "shop/stock/shelves.py": "from ..rules import price\n",
    "shop/unused.py": "",
    "json.py": "",
    "passwords.py": "",
}
IMPORTED = set(PROJECT) - {"shop/unused.py", "json.py", "passwords.py"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in PROJECT.items():
        (tmp_path / "a" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "a" / name).write_text(text)
    return tmp_path / "a"


def naming(**references):
    return replace(RunConfig(), {key.replace("_", ".", 1): str(own) for key, own in references.items()})


def test_every_form_of_reference_leads_to_the_users_files_that_are_imported(project, monkeypatch):
    def found(config):
        return {
            key: {own.path.relative_to(project).as_posix() for own in files}
            for key, files in code_files(config).items()
        }

    assert found(naming(env_id=f"{project}/task.py:make")) == {"env.id": IMPORTED}
    assert found(naming(env_id="shop:Shop-v0", env_search_path=project)) == {"env.id": IMPORTED}
    monkeypatch.chdir(project)
    assert found(naming(env_id="gymnasium.envs:CartPole-v1", net_torso="task:Torso")) == {"net.torso": IMPORTED}


def test_a_digest_follows_the_content_and_not_the_place_or_the_line_ends(project):
    def digests(folder):
        return code_digests(naming(agent_kind=f"{folder}/task.py:Agent"))

    copy = shutil.copytree(project, project.with_name("b"))
    for name, text in PROJECT.items():
        (copy / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    (copy / "passwords.py").write_text("edited = True")
    assert digests(copy) == digests(project)
    (copy / "shop/stock/shelves.py").write_text("count = 2")
    assert digests(copy) != digests(project)
