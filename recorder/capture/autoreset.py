"""Finding out when an env resets itself."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

from recorder.core.errors import ContractError

Mode: TypeAlias = Literal["next_step", "same_step", "disabled"]

_MODES: dict[str, Mode] = {mode.replace("_", ""): mode for mode in get_args(Mode)}
FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation")


def parse_mode(mode: Any) -> Mode:
    """From one of our names, a Gymnasium AutoresetMode, or the value of one."""
    name = str(getattr(mode, "value", mode)).lower().replace("_", "").replace("-", "")
    if name not in _MODES:
        raise ContractError(f"autoreset must be one of {', '.join(_MODES.values())}, not {mode!r}.")
    return _MODES[name]


def choose_mode(given: Any, certain: Mode | None, declared: Any) -> Mode | None:
    """The user's choice wins over what an env declares, but may not deny what is `certain`."""
    if given is None:
        return certain or (None if declared is None else parse_mode(declared))
    mode = parse_mode(given)
    if certain not in (None, "disabled", mode):  # a wrapper can add resets, but not remove them
        raise ContractError(
            f"autoreset={mode!r} was given, but the env resets in {certain!r} mode."
        )
    return mode


def layers(env: Any) -> Iterator[Any]:
    """`env`, and each env that it wraps."""
    while env is not None:
        yield env
        env = _inner(env)


def _inner(env: Any) -> Any:
    # Not getattr, which wrappers forward; nor vars, after which CPython runs the env slower.
    for name in ("env", "venv"):
        try:
            return object.__getattribute__(env, name)
        except AttributeError:
            pass
    return None
