"""The commands and the code that the README and the docs show, and the notebooks, all run."""

import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lstnet_pl.data.plume import simulate_plume
from lstnet_pl.runs.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.name != "benchmarks.md"]
BLOCK = re.compile(r"```(bash|python)\n(.*?)```", re.DOTALL)
SHORT = ["trainer.max_epochs=1", *(f"trainer.limit_{split}_batches=2" for split in ("train", "val", "test"))]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    Path("docs").symlink_to(ROOT / "docs")
    field, rng = simulate_plume(days=15, grid=(1, 4, 4)), np.random.default_rng(0)
    field.to_netcdf("ocean.nc")
    field[-200:].to_netcdf("latest.nc")
    np.save("series.npy", field.values)
    pd.DataFrame(rng.random((99, 3)), pd.date_range("2020-01-01", periods=99), ["sales", "holiday", "rain"]).to_csv(
        "sales.csv"
    )
    for number in range(12):
        Path(f"my_images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(255, size=(9, 9), dtype=np.uint8)).save(f"my_images/{number % 2}/{number}.png")


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_what_a_page_shows_runs(page, users_files, real_data, fashion_mnist, monkeypatch):
    real_data("nyc_taxi")
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code.replace('train("+experiment=plume"', f'train("+experiment=plume", *{SHORT}'), {})
            continue
        for words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if words[0] == "export":
                monkeypatch.syspath_prepend(words[1].removeprefix("PYTHONPATH="))
            elif words[0] == "make":
                assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
            elif words[0] != "source":
                assert words[:3] == ["python", "-m", "lstnet_pl"]
                assert main([*words[3:], *SHORT]) == 0, words


@pytest.mark.parametrize("page", [*PAGES, ROOT / "docs/benchmarks.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=tmp_path)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
