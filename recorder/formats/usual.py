"""What people call the columns that tell episodes apart, likeliest first."""

EPISODE_NAMES = [
    f"{stem}{suffix}"
    for stem in ("episode", "eps", "ep", "trajectory", "traj", "rollout")
    for suffix in ("", "_id", "_ids", "_index", "_idx", "_num", "_number", "s")
    if f"{stem}{suffix}" != "eps"  # which is epsilon
]
FLAG_NAMES = {
    "terminated": [
        *("terminated", "terminateds", "termination", "terminations"),
        *("terminal", "terminals", "next_terminated"),
    ],
    "truncated": [
        *("truncated", "truncateds", "truncation", "truncations"),
        *("timeout", "timeouts", "next_truncated"),
    ],
    # Beside `next_done`, `done` is the flag of the step before.
    "done": ["next_done", "done", "dones"],
}
