import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True, **options)


def test_help_lists_the_experiments_without_importing_torch():
    done = python("-X", "importtime", "-m", "lstnet_pl", "--help")
    assert all(f"  {path.stem} " in done.stdout for path in (ROOT / "conf/experiment").iterdir())
    assert " torch" not in done.stderr


def test_a_wheel_runs_from_any_folder_with_no_cache_beside_it_and_prints_no_warning(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--target",
        tmp_path / "site",
        *tmp_path.glob("*.whl"),
    )
    (tmp_path / "site/lstnet_pl/ops/__pycache__").touch()  # Root can write anywhere, but not into a file.
    outside = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(tmp_path)},
    }
    assert str(tmp_path) in python("-c", "import lstnet_pl; print(lstnet_pl.__file__)", **outside).stdout
    done = python("-m", "lstnet_pl", "+experiment=plume", "trainer.max_epochs=1", "trainer.accelerator=cpu", **outside)
    assert (done.stderr, "compiling kernels" in done.stdout, "persistence" in done.stdout) == ("", True, True)
    assert list(tmp_path.glob("numba/*/gru_kernels*"))
