"""Finding out when an env resets itself."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

from gymnasium.vector import VectorEnv

from recorder.capture.adapter import derives_from
from recorder.core.errors import ContractError

type Mode = Literal["next_step", "same_step", "disabled"]

_MODES: dict[str, Mode] = {mode.replace("_", ""): mode for mode in get_args(Mode.__value__)}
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


def vector_mode(env: VectorEnv[Any, Any, Any], given: Any) -> Mode:
    base = env.unwrapped
    if derives_from(base, "FunctionalJaxVectorEnv"):
        raise ContractError(
            "Gymnasium's FunctionalJaxVectorEnv does not advance its other envs while one resets, "
            'so its steps are not true transitions. Make it with vectorization_mode="sync".'
        )
    # The attribute comes first, because metadata dicts are shared and other envs write into them.
    attribute = getattr(base, "autoreset_mode", None)
    declared = None if env.metadata is VectorEnv.metadata else env.metadata.get("autoreset_mode")
    mode = choose_mode(given, None if attribute is None else parse_mode(attribute), declared)
    if mode is None:
        raise ContractError(
            f"{type(base).__name__} does not say when it resets, and a guess could store wrong "
            'transitions. Pass autoreset="next_step", "same_step" or "disabled".'
        )
    return mode


def simulator_mode(given: Any, certain: Mode | None, declared: Any = "same_step") -> Mode:
    mode = choose_mode(given, certain, declared)
    if mode is None or mode == "next_step":
        raise ContractError(
            'A simulator resets within the step or not at all: autoreset must be "same_step" or '
            f'"disabled", not {mode!r}.'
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
