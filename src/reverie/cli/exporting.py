"""The command that ships a policy."""

from pathlib import Path
from typing import Literal

from reverie.cli.commands import app
from reverie.exporting import api


@app.command(sort_key=13)
def export(
    folder: Path,
    /,
    *,
    out: Path,
    seed: int | None = None,
    which: Literal["last", "best"] = "last",
    env: str | None = None,
    replace: bool = False,
    trust_code: bool = False,
    code_dir: Path | None = None,
) -> None:
    """Write a run's greedy policy as an ONNX file, preprocessing included.

    Parameters
    ----------
    folder
        The run folder, or a policy file.
    out
        A new file that ends in .onnx.
    seed
        Whose policy. By default, the first seed's.
    which
        The last policy, or the best evaluated.
    env
        The environment, if it has moved and the policy learned from its rendered frames.
    replace
        Overwrite the file if it exists.
    trust_code
        Import and run the torso, agent or environment that the policy names.
    code_dir
        The folder that holds the file of that torso or agent, if it is not where the run recorded it.
    """
    file = api.export(
        folder, out, seed=seed, which=which, env=env, replace=replace, trust_code=trust_code, code_dir=code_dir
    )
    from reverie.exporting.onnx_file import inputs_of

    print(f"Wrote {out}. Its inputs:")
    for name, (dtype, shape) in inputs_of(file).items():
        print(f"  {name}: {dtype} [{', '.join(map(str, shape))}]")
