"""A million steps into and out of Parquet, beside pyarrow reading and rewriting the same file."""

from functools import partial
from pathlib import Path

from .harness import Options, Row, check, median_seconds, scratch

STEPS = 1_000_000
NOTE = (
    "The peer is pyarrow's read_table and then write_table, with the same compression. The goal is "
    "to stay within 3x its time. Ours includes syncing the result to disk, and the peer's does not."
)


def _rewrite(source: Path, destination: Path) -> None:
    import pyarrow.parquet as pq

    pq.write_table(pq.read_table(source), destination, compression="zstd")


def _convert(options: Options, shuffled: bool) -> list[Row]:
    import numpy as np
    import pyarrow.parquet as pq

    import recorder

    from .datasets import million_steps

    with million_steps(options.scale(STEPS)) as dataset, scratch() as folder:
        file, copy = folder / "steps.parquet", folder / "imported"
        export = partial(recorder.export_dataset, dataset, file, "parquet", force=True)
        export()
        jobs = {"Import": partial(recorder.import_dataset, file, copy, force=True)}
        if shuffled:
            order = np.random.default_rng(0).permutation(dataset.total_steps)
            table = pq.read_table(file).replace_schema_metadata().take(order)
            pq.write_table(table, file, compression="zstd")
            del table
        else:
            jobs["Export"] = export
        peer = {} if options.only_ours else {"peer": partial(_rewrite, file, folder / "peer")}
        seconds = median_seconds(jobs | peer, options.repeats(3))
        got, want = recorder.load(copy).arrays(), dataset.arrays()
        check(all(np.array_equal(got[key], want[key]) for key in want), "the import differs")
        work = f"{dataset.total_steps:,} steps, Parquet{' in random order' if shuffled else ''}"
    return [
        Row(f"{name} {work}", "s", seconds[name], seconds.get("peer"), target=1 / 3, note=NOTE)
        for name in jobs
    ]


CASES = {
    "parquet": partial(_convert, shuffled=False),
    "parquet_shuffled": partial(_convert, shuffled=True),
}
