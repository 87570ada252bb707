"""What the tests of ls, episodes, show, report and render share."""

import json
import shlex
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner

import recorder
from recorder.cli import main

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"


def run(line, status=0):
    runner = CliRunner(env={"COLUMNS": "80"})
    result = runner.invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def words(line):
    """The command's lines, with single spaces."""
    return [" ".join(row.split()) for row in run(line).stdout.splitlines()]


def run_json(line):
    schema = json.loads((ROOT / "schemas" / f"{line.split()[0]}.schema.json").read_text())
    document = json.loads(run(f"{line} --json").stdout, parse_constant=pytest.fail)
    jsonschema.validate(document, schema)
    return document


def refusal(line, status=1):
    result = run(line, status)
    [message] = result.stderr.splitlines()
    assert result.stdout == ""
    return message


def episode(rewards, end="terminated", **parts):
    """By default, observation t is [t, -t] and action t is t."""
    steps = np.arange(len(rewards))
    rows = np.arange(len(rewards) + 1, dtype=np.float32)
    usual = {"observations": np.stack([rows, -rows], axis=1), "actions": steps}
    return recorder.Episode(
        rewards=np.array(rewards, float),
        terminations=(steps == steps[-1]) & (end == "terminated"),
        truncations=(steps == steps[-1]) & (end == "truncated"),
        **{**usual, **parts},
    )


def write(path, episodes, **options):
    with recorder.Writer(path, **options) as writer:
        for one in episodes:
            writer.add(one)
    return recorder.load(path)
