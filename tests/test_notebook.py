import re
from pathlib import Path

import nbclient
import nbformat

NOTEBOOK = Path(__file__).parents[1] / "examples" / "bakery.ipynb"


def test_the_notebook_runs_as_written_and_its_first_training_can_be_run_again(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    [first] = (cell for cell in notebook.cells if cell.source.startswith("run = reverie.train"))
    notebook.cells.append(nbformat.v4.new_code_cell(first.source))
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / NOTEBOOK.name)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "\n".join(own.get("text") or own.get("data", {}).get("text/plain", "") for own in outputs)
    assert "<polyline" in "".join(own.get("data", {}).get("text/html", "") for own in first.outputs)
    assert sum("image/png" in own.get("data", ()) for own in outputs) == 2
    assert re.search(r"Against bake_to_forecast: .* The policy is ahead", text)
    assert re.search(r"ONNX: (\[.*\]) Python: \1", text) and "holds this same run" in text
    assert ">bake_to_forecast<" in (tmp_path / "runs/bakery/report.html").read_text(encoding="utf-8")
