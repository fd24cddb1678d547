import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/own-policy.md", "docs/api.md"])
def test_the_examples_of_a_page_run_as_one_script(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert blocks
    Path("example.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "example.py"], check=True)
