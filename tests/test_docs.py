import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_python_code(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.integration
@pytest.mark.parametrize("page", [*filter(extract_python_code, PAGES)], ids=lambda page: page.name)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(extract_python_code(page), {})
    output = capsys.readouterr().out
    assert output
    assert "nan" not in output


@pytest.mark.integration
@pytest.mark.parametrize("name", ["merton", "huggett", "quadrotor"])
def test_the_examples_pass_their_assertions(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "converged" in capsys.readouterr().out


def test_relative_links_point_to_existing_files():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
