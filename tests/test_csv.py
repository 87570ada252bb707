"""The CSV export."""

import csv

import numpy as np
import pandas as pd
import pytest
from helpers import counting, write
from table_data import varied

import recorder


def exported(dataset, tmp_path):
    """The rows as dicts of text, and the notes."""
    outcome = recorder.export_dataset(dataset, tmp_path / "steps.csv", "csv")
    with open(tmp_path / "steps.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)), "\n".join(outcome.notes)


def test_pandas_reads_the_exact_values(path, tmp_path):
    dataset = varied(path)
    rows, notes = exported(dataset, tmp_path)
    frame = pd.read_csv(tmp_path / "steps.csv")
    for episode, (_, own) in zip(dataset, frame.groupby("episode"), strict=True):
        corner = episode.observations["arm"][0][:, 1, 2].tolist()
        assert own["observation/arm/[0][1][2]"].tolist() == corner[:-1]
        assert own["next_observation/arm/[0][1][2]"].dropna().tolist() == (
            corner[1:] if episode.has_final_observation else corner[1:-1]
        )
        assert own["reward"].tolist() == episode.rewards.tolist()
        assert own["truncated"].tolist() == episode.truncations.tolist()
        assert own["observation/mission"].tolist() == episode.observations["mission"][1:].tolist()
    assert [row["seed"] for row in rows[2:4]] == ["", str(2**63 + 1)]
    assert "final observation is unknown" in notes
    assert "apostrophe" not in notes


def test_formulas_stay_text_in_cells_and_headers(path, tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "a;=1;", "a-b", 'x,"y"\nz']
    extras = {"=x;=1+1;": texts, "mixed": [-1.5, *texts[1:]]}
    dataset = write(path, [recorder.Episode(**counting(len(texts), start=-20), extras=extras)])
    rows, notes = exported(dataset, tmp_path)
    assert [row["extras/=x;'=1+1;"] for row in rows] == [
        *("'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'\t'=1", "'\r'=1", "'  =1", "a;'=1;"),
        *texts[-2:],
    ]
    assert (rows[0]["action"], rows[0]["extras/mixed"]) == ("-20", "-1.5")
    assert "apostrophe" in notes


def test_data_too_wide_for_a_spreadsheet_is_refused(path, tmp_path):
    frames = np.zeros((2, 84, 84, 3), np.uint8)
    dataset = write(path, [recorder.Episode(**counting(1, observations=frames))])
    with pytest.raises(recorder.ContractError, match="21,168 of them for observation.*parquet"):
        exported(dataset, tmp_path)
    assert not (tmp_path / "steps.csv").exists()
