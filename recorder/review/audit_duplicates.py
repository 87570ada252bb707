"""Episodes that repeat an earlier one in every observation, action and reward."""

from collections.abc import Iterator, Sequence

import numpy as np

from recorder.core.indexing import hash_pairs
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.review import fingerprints
from recorder.review.findings import Finding, counted
from recorder.review.survey import Survey

_TOO_LONG_FOR_CHANCE = 50


def duplicates(dataset: Dataset, parts: Sequence[tuple[Survey, Array]]) -> Iterator[Finding]:
    """`parts` has a survey for each agent, with the rising index of each episode in `dataset`."""
    if not any(survey.has_repeats for survey, _ in parts):
        return
    # Only episodes that agree in their outline are read in full.
    outlines = dataset.lengths.astype(np.uint64)
    for survey, owners in parts:
        own = hash_pairs(hash_pairs(survey.first, survey.before_last), survey.last)
        outlines[owners] = hash_pairs(outlines[owners], own)
    is_suspect = fingerprints.repeated(outlines)
    if not is_suspect.any():
        return
    for survey, owners in parts:
        view = survey.dataset[is_suspect[owners]]._view
        names = (leaf.name for leaf in survey.under("observations", "actions", "rewards"))
        own = fingerprints.of_episodes((LeafRows(view, name) for name in names), len(view))
        owners = owners[is_suspect[owners]]
        outlines[owners] = hash_pairs(outlines[owners], own)
    suspects = np.flatnonzero(is_suspect)
    _, firsts, groups = np.unique(outlines[suspects], return_index=True, return_inverse=True)
    originals = suspects[firsts][groups]
    copies, originals = suspects[originals != suspects], originals[originals != suspects]
    is_sure = dataset.lengths[copies] >= _TOO_LONG_FOR_CHANCE
    is_sure |= any(survey.has_fractions for survey, _ in parts)
    is_sure[~is_sure] = _share_a_seed(dataset, copies[~is_sure], originals[~is_sure])
    if is_sure.any():
        yield Finding(
            "duplicates",
            "warning",
            _message(copies[is_sure], originals[is_sure]),
            "Leave these episodes out, or they weigh double and leak from training into "
            "validation. Look for a seed that was used twice, or data that was added twice.",
            copies[is_sure],
        )
    if not is_sure.all():
        yield Finding(
            "duplicates",
            "note",
            _message(copies[~is_sure], originals[~is_sure]),
            "Short episodes of a discrete env coincide by chance. Leave them out only if the "
            "data may have been added twice.",
            copies[~is_sure],
        )


def _message(copies: Array, originals: Array) -> str:
    return (
        f"An earlier episode is repeated exactly by {counted(copies)}. "
        f"The first repeats episode {originals[0]}."
    )


def _share_a_seed(dataset: Dataset, copies: Array, originals: Array) -> Array:
    same = np.zeros(len(copies), bool)
    if "starts/seed" in dataset._reader.names and len(copies):
        seeds = LeafRows(dataset._view, "starts/seed")
        own = seeds[copies]
        same = np.not_equal(own, np.array(None)) & (own == seeds[originals])
    return same
