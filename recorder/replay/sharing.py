"""Who else draws from the same stream: distributed ranks, and a DataLoader's workers."""

import os
import sys

from recorder.core.errors import ContractError
from recorder.replay.arguments import whole_number


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What was given, or else what torch knows. Without torch there is one rank."""
    if rank is None and world_size is None:
        return _torch_rank()
    if world_size is None:
        world_size = _torch_rank()[1]
    world_size = whole_number("world_size", world_size)
    if rank is None and world_size > 1 and _torch_rank()[1] == 1:
        raise ContractError(
            "world_size needs a rank too, or every process would get the same batches."
        )
    rank = whole_number("rank", _torch_rank()[0] % world_size if rank is None else rank, least=0)
    if rank >= world_size:
        raise ContractError(f"rank must be below world_size, which is {world_size}, not {rank}.")
    return rank, world_size


def _torch_rank() -> tuple[int, int]:
    if (torch := sys.modules.get("torch")) is None:
        return 0, 1
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # torchrun's, before the group exists
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def find_worker() -> tuple[int, int]:
    """This DataLoader worker's number and how many there are, or (0, 1) outside of one."""
    data = sys.modules.get("torch.utils.data")
    worker = None if data is None else data.get_worker_info()
    return (0, 1) if worker is None else (worker.id, worker.num_workers)
