"""Our Parquet export, as other tools read it and as it comes back."""

from pathlib import Path

import duckdb
import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from envs import Sampled, Scripted
from gymnasium import spaces
from helpers import counting, record_single, write
from table_data import assert_same_datasets, imported, varied
from test_spaces import SPACES

import recorder


def exported(dataset, tmp_path):
    recorder.export_dataset(dataset, tmp_path / "steps.parquet", "parquet")
    return tmp_path / "steps.parquet"


@pytest.mark.parametrize("small_chunks", [False, True])
def test_everything_comes_back(path, tmp_path, monkeypatch, small_chunks):
    if small_chunks:
        monkeypatch.setattr("recorder.formats.transitions._CHUNK_ROWS", 2)
        monkeypatch.setattr("recorder.formats.arrow.source._BATCH_ROWS", 2)
        monkeypatch.setattr("recorder.formats.arrow.ordering._LOT_ROWS", 1)
    view = varied(path)[[4, 0, 2, 1, 3, 0]]
    assert_same_datasets(imported(exported(view, tmp_path))[0], view)


@pytest.mark.parametrize("name", SPACES)
def test_every_space_comes_back(path, tmp_path, name):
    dataset, _ = record_single(Sampled(SPACES[name], SPACES[name]), path, episodes=2)
    assert_same_datasets(imported(exported(dataset, tmp_path))[0], dataset)


def test_nan_is_a_value_and_ends_no_episode(path, tmp_path):
    rows = np.array([[np.nan], [np.inf], [np.nan], [1]], np.float32)
    dataset = write(path, [recorder.Episode(**counting(3, observations=rows, actions=rows[:3, 0]))])
    assert_same_datasets(imported(exported(dataset, tmp_path))[0], dataset)


def test_pandas_and_duckdb_give_the_same_transitions(path, tmp_path):
    dataset, _ = record_single(gym.make("CartPole-v1"), path, episodes=5, seed=0)
    file = exported(dataset, tmp_path)
    query = "select sum(reward) from read_parquet(?) group by episode order by episode"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        totals = database.execute(query, [str(file)]).fetchall()
    assert [total for (total,) in totals] == dataset.returns.tolist()
    frame, arrays = pd.read_parquet(file), dataset.arrays()
    assert frame.groupby("episode").reward.sum().tolist() == dataset.returns.tolist()
    for column in ("observation", "action", "next_observation"):
        np.testing.assert_array_equal(np.stack(frame[column]), arrays[f"{column}s"])
    np.testing.assert_array_equal(frame.terminated, arrays["terminations"])
    assert imported(file)[0].env_id == "CartPole-v1"


def test_an_unknown_final_observation_is_null(path, tmp_path):
    dataset = write(path, [recorder.Episode(**counting(2), has_final_observation=False)])
    assert pq.read_table(exported(dataset, tmp_path))["next_observation"].to_pylist() == [[1], None]


def test_an_export_that_pandas_shuffled_and_saved_keeps_its_values(path, tmp_path):
    dataset = varied(path)
    pd.read_parquet(exported(dataset, tmp_path)).sample(frac=1, random_state=0).to_parquet(
        tmp_path / "again.parquet"
    )
    again, _ = imported(tmp_path / "again.parquet")
    assert again.ends.tolist() == dataset.ends.tolist()
    for one, other in zip(again, dataset, strict=True):
        np.testing.assert_array_equal(one.observations["arm"][0], other.observations["arm"][0])
        assert one.observations["mission"].tolist() == other.observations["mission"].tolist()
        assert one.infos["t"].tolist() == other.infos["t"].tolist()


def test_an_export_that_lost_rows_and_columns_is_not_glued_together(path, tmp_path):
    dataset = varied(path)[[2]]
    table = pq.read_table(exported(dataset, tmp_path)).filter(pc.field("step") != 1)
    table = table.drop_columns(["observation/mission", "next_observation/mission"])
    pq.write_table(table, tmp_path / "edited.parquet")
    again, notes = imported(tmp_path / "edited.parquet")
    numbers = dataset[0].observations["arm"][1].tolist()
    assert [one.observations["arm"][1].tolist() for one in again] == [numbers[:2], numbers[2:]]
    assert list(again.observation_space) == ["arm"]
    assert "skips numbers in 1 place" in notes


def test_games_export_a_file_an_agent(tmp_path):
    games = recorder.load(Path(__file__).parents[1] / "sample_data" / "tictactoe")
    recorder.export_dataset(games, tmp_path / "agents", "parquet")
    for agent in games.agents:
        frame = pd.read_parquet(tmp_path / "agents" / f"{agent}.parquet")
        assert frame.groupby("episode").reward.sum().tolist() == games.agent(agent).returns.tolist()
        assert frame.tick.tolist() == [t for one in games.agent(agent) for t in one.ticks]


def test_text_that_is_not_unicode_is_refused_by_name(path, tmp_path):
    dataset, _ = record_single(Scripted(spaces.Text(3), ["a", "\udc80"]), path)
    with pytest.raises(recorder.ContractError, match="observations holds text that is not valid"):
        exported(dataset, tmp_path)
    assert not (tmp_path / "steps.parquet").exists()
