"""Short forms of the training examples, and what happens without a trainer."""

import importlib
from pathlib import Path

import pytest
import torch
from helpers import run_child

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "shorter"), [("d3rlpy_cql", {"updates": 300}), ("torch_recurrent", {"epochs": 5})]
)
def test_example_learns_and_leaves_nothing_behind(name, shorter, tmp_path, monkeypatch, request):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)
    score = importlib.import_module(name).main(episodes=40, trials=3, **shorter)
    assert score > 150  # Random play scores about 22.
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("trainer", ["d3rlpy", "torchrl"])
def test_a_missing_trainer_gives_the_install_command(trainer):
    script = f"""
        import sys
        sys.modules["{trainer}"] = None
        try:
            import recorder.trainers.{trainer}
        except ImportError as error:
            print(error)
    """
    assert f"pip install '.[{trainer}]'" in run_child(script)[1]
