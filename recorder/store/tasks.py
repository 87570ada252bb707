"""Adding a finished piece of work to a dataset whole, and only once however often it is done."""

import shutil
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from recorder.core.values import Array
from recorder.store import catalog, files
from recorder.store.follower import committed_episodes
from recorder.store.shard import read_shards
from recorder.store.snapshot import Snapshot
from recorder.store.table import join_episodes
from recorder.store.urls import Location

TASK_PREFIX = "commit-task-"


def deliver(source: Path, root: Location, key: str) -> Array:
    """Commit the sealed, single-agent dataset `source` to `root`, unless `key` is there already.

    Returns the episodes of the attempt that counts, or this one's if compaction has hidden that.
    """
    own, name = Snapshot(source), TASK_PREFIX + xxh3_128_hexdigest(key.encode())
    assert own.spaces is not None
    catalog.declare_spaces(root, own.spaces)
    for record in own.recordings:
        document = {**record, "journal_elsewhere": True}
        catalog.write_record(root, f"recording-{record['id']}", document)
    shards = [shard for table in own.shards.values() for shard in table]
    for shard in shards:
        with files.publishing(root / "shards" / shard.path.name) as temporary:
            shutil.copyfile(source / "shards" / shard.path.name, temporary)
    document = {"shards": [shard.entry for shard in shards]}
    payload = b"".join(table[0].commit.payload for table in own.shards.values())
    with suppress(FileExistsError):
        catalog.write_record(root, name, document, payload, replace=False)
    # Only the catalog knows who won: an upload that was sent twice finds its own first copy.
    held = read_shards(root, catalog.read_catalog(root).commits)
    if len(committed_episodes(held, int(own.episodes["recording"][0]))):
        return own.episodes
    for shard in shards:
        (root / "shards" / shard.path.name).unlink(missing_ok=True)
    winners = [shard.episodes for shard in held if shard.commit.path.name == name]
    return join_episodes(winners) if winners else own.episodes
