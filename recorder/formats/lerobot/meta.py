"""Reading the `meta` folder, and holding the data against it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recorder.core.values import Array
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.ordering import Ordering
from recorder.formats.arrow.source import open_parquet
from recorder.formats.faults import bad_file, blaming, inside
from recorder.formats.job import Job, counted, listed
from recorder.formats.lerobot import layout

_CONVERTER = "python -m lerobot.datasets.v30.convert_dataset_v21_to_v30"


class Meta:
    """`episodes` is the table of episodes, in order, without its statistics."""

    def __init__(self, root: Path) -> None:
        self.root = root
        with blaming(path := inside(root, root / layout.INFO)):
            try:
                self.info: dict[str, Any] = dict(json.loads(path.read_bytes()))
            except json.JSONDecodeError as error:
                raise ValueError(f"it is not valid JSON: {error}") from error
            if not (version := str(self.info["codebase_version"])).startswith("v3."):
                raise ValueError(
                    f"it has LeRobot's format {version}, and recorder reads {layout.VERSION}. "
                    f"LeRobot converts v2.1 with: {_CONVERTER}"
                )
            for key in ("fps", "total_episodes"):
                if type(value := self.info[key]) not in (int, float) or not 0 < value < np.inf:
                    raise ValueError(f"{key} must be a number above 0, but is {value!r:.40}")
            self.fps = float(self.info["fps"])
            self.features = {key: dict(own) for key, own in dict(self.info["features"]).items()}
            self.kinds = {key: own["dtype"] for key, own in self.features.items()}
        tables = [self._episode_table(path) for path in self.files("meta/episodes")]
        if not tables:
            raise bad_file(root, "meta/episodes is missing, or holds no Parquet file")
        joined = pa.concat_tables(tables, promote_options="permissive")
        self.episodes = joined.sort_by("episode_index")

    def files(self, folder: str) -> list[Path]:
        """Found as LeRobot finds them, since the tables' file numbers are not always kept true."""
        paths = sorted((self.root / folder).glob("*/*.parquet"))
        return [inside(self.root, path) for path in paths if not path.name.startswith(".")]

    @staticmethod
    def _episode_table(path: Path) -> pa.Table:
        with open_parquet(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            for name in {"episode_index", "length"}.difference(names):
                raise ValueError(f"it has no column {name}")
            return file.read(names)

    def column(self, name: str) -> Array:
        """(E,) numbers from the table of episodes."""
        if name not in self.episodes.column_names or self.episodes[name].null_count:
            raise bad_file(self.root / "meta/episodes", f"{name} is missing, or has empty cells")
        return np.asarray(self.episodes[name])

    def description(self) -> Description:
        """What an export left about itself, with what info.json has to add."""
        description = Description()
        if (path := self.root / layout.DESCRIPTION).exists():
            with blaming(inside(self.root, path)):
                description = Description.from_json(path.read_bytes())
        names = {key: own["names"] for key, own in self.features.items() if own.get("names")}
        about = {
            "fps": self.info["fps"],
            "robot_type": self.info.get("robot_type"),
            "feature_names": names if not description.origins else None,
            "splits": self.info.get("splits") if len(self.info.get("splits") or ()) > 1 else None,
        }
        known = {key: value for key, value in about.items() if value}
        return description._replace(metadata={**description.metadata, **known})

    def labels(self, kind: str) -> dict[int, str]:
        """The text of each task or subtask, by its number."""
        with open_parquet(inside(self.root, self.root / f"meta/{kind}s.parquet")) as file:
            table = file.read().to_pydict()
            # LeRobot keeps the text as pandas' index, which is a column of whatever name.
            texts = [n for n, cells in table.items() if all(type(cell) is str for cell in cells)]
            if not texts:
                raise ValueError(f"it has no column with the text of each {kind}")
            name = next((n for n in (kind, "__index_level_0__") if n in texts), texts[0])
            return dict(zip(table[f"{kind}_index"], table[name], strict=True))

    def check_files(self, episodes: Array) -> None:
        """Name the first data file that should have these episodes, and is not there."""
        wanted = np.isin(self.column("episode_index"), episodes)
        numbers = (self.column(f"data/{part}_index")[wanted] for part in ("chunk", "file"))
        for chunk, file in dict.fromkeys(zip(*numbers, strict=True)):
            inside(self.root, layout.locate(self.root, self.info["data_path"], chunk, file))

    def check(self, ordering: Ordering, job: Job) -> None:
        """The data must have the episodes that the table lists, and all their frames."""
        numbers, lengths = self.column("episode_index"), self.column("length")
        if (missing := np.setdiff1d(numbers, ordering.keys)).size:
            self.check_files(missing)
            raise ValueError(f"data/ has no frames of episode {_listed(missing)}")
        if (unlisted := np.setdiff1d(ordering.keys, numbers)).size:
            raise ValueError(f"meta/episodes does not list episode {_listed(unlisted)} of data/")
        if (repeated := numbers[1:][np.diff(numbers) == 0]).size:
            raise ValueError(f"meta/episodes lists episode {_listed(repeated)} twice")
        for place in np.flatnonzero(lengths != ordering.counts):
            raise ValueError(
                f"episode {numbers[place]} has {counted(ordering.counts[place], 'frame')} in "
                f"data/, but {lengths[place]:,} by meta/episodes"
            )
        if (total := self.info["total_episodes"]) > len(numbers):
            raise ValueError(
                f"{layout.INFO} counts {counted(total, 'episode')}, but only {len(numbers):,} are "
                "there. Fetch the missing files, or correct total_episodes"
            )
        if total < len(numbers):
            job.note(f"{layout.INFO} counts only {total:,} of the episodes. All were imported.")


def _listed(numbers: Array) -> str:
    return listed([str(number) for number in numbers])
