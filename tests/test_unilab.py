"""Real UniLab envs. Their MuJoCo is older than ours, so the tests run in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PEERS = Path(sys.prefix, "peers")


@pytest.mark.parametrize(
    "folders", [["unilab"], ["unilab-numpy", "unilab"]], ids=["torch", "numpy"]
)
def test_a_real_unilab_env(folders, tmp_path):
    if not all((PEERS / folder).is_dir() for folder in folders):
        pytest.skip("UniLab is not installed; `make install` does that")
    checks = Path(__file__).with_name("unilab_checks.py")
    path = os.pathsep.join(str(PEERS / folder) for folder in folders)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'checks'}", checks],
        env=os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
