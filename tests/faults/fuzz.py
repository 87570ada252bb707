"""Coverage-guided fuzzing of catalog records and journal segments, by atheris."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from faults import truth
from faults.damage import build
from faults.forgery import editable

_OPTIONS = "-timeout=30 -max_len=30000 -len_control=0 -mutate_depth=2"


def run(folder, quick, seed):
    counts = Counter()
    for kind in ("next_step", "games"):
        build(folder / kind, kind)
    for place in ("catalog", "journal"):
        corpus, tally = folder / f"corpus-{place}", folder / f"tally-{place}"
        corpus.mkdir()
        files = [f for f in sorted(folder.glob(f"*/{place}/**/*")) if _is_parsed(f)]
        for number, file in enumerate(files):
            (corpus / str(number)).write_bytes(bytes([number]) + editable(file))
        options = f"-runs={100 if quick else 2000} -seed={seed + 1} {_OPTIONS}"
        result = subprocess.run(
            [
                sys.executable,
                "-m",
                "faults.fuzz_target",
                tally,
                *files,
                "--",
                corpus,
                *options.split(),
            ],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(_import_folders())},
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert result.returncode == 0, result.stderr[-4000:]
        outcomes = Counter(tally.read_text().splitlines())
        assert outcomes.keys() == {"read", "refused"}, result.stdout
        assert outcomes["read"] > len(files), "no forgery got past the parsers' first checks"
        counts.update({f"forged {place} files, {what}": n for what, n in sorted(outcomes.items())})
    return counts


def _is_parsed(file):
    return file.is_file() and file.stat().st_size and file.name != "alive"


def _import_folders():
    return [str(Path(truth.__file__).parents[level]) for level in (1, 2)]
