"""What D4RL and robomimic share: named arrays that have one row a step.

Whatever a file calls them, its columns go by these names here:

    observations/..., actions/..., rewards, infos/..., extras/...     as in a dataset
    next/NAME       the row that follows, for an observation or an info
    present/NAME    whether the row has a value, where some have none
    flags/...       terminated, truncated, interrupted, final_unknown and the like
    starts/...      seed and options, with one row an episode
"""
