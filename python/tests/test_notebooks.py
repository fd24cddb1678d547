from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "examples" / "notebooks"


@pytest.mark.parametrize("name", ["paper-figure", "new-policy", "site-logs"])
def test_the_notebook_runs_and_draws(name):
    notebook = NotebookClient(nbformat.read(FOLDER / f"{name}.ipynb", 4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/svg+xml" in output.get("data", {}) for output in outputs)
