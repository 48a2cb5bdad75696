"""From a model to the content of a checkpoint, and back."""

from __future__ import annotations

import json
import pathlib
from typing import Any

import numpy as np

from irl_lib.demos.native import from_groups, to_groups
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs.checkpoint import leaves, read_checkpoint
from irl_lib.runs.folder import source_of, stamp
from irl_lib.settings import from_file, unknown_name
from irl_lib.state import restore, snapshot
from irl_lib.trust import StoredText

#: The settings that do not decide what has been learned, so that `load` may change them.
CHANGEABLE = (
    *("workers", "n_envs", "n_actors", "learner_process", "step_timeout", "max_restarts"),
    *("eval_every", "eval_episodes", "checkpoint_seconds", "device"),
)
_CLASSES = ("algo", "policy", "value_function", "discriminator")
_MAY_NAME_CODE = ("trainer.demo_features", "trainer.expert", "trainer.ask")
# An imitation run only logs the environment's reward, so that may be anything.
_ENVIRONMENT_REWARDS = ("/episodes/", "/_episodes/", "/best_return", "rewards")
# Elsewhere an infinity may be meant, as in a least error so far.
_NETWORKS = ("/algo/policy/", "/algo/value_function/", "/trainer/discriminator/")


def checkpoint_content(model: Any) -> dict[str, Any]:
    """All that `load` needs."""
    algo, config = model.algo, model.get_config()
    # Just after rebuild_net, the policy in training has more options than the one that config.json describes.
    config["settings"].update({f"policy.{name}": value for name, value in algo.policy.get_settings().items()})
    algo.fetch_state()
    state = {"algo": snapshot(algo), "trainer": None if model is algo else snapshot(model)}
    for name, value in leaves(state):
        floats = np.asarray(value).dtype.kind == "f" and not any(part in name for part in _ENVIRONMENT_REWARDS)
        if floats and np.isnan(value).any():
            raise FloatingPointError(f"{name[1:]} holds NaN, so no checkpoint was written.")
        if floats and name.startswith(_NETWORKS) and np.ndim(value) and np.isinf(value).any():
            raise FloatingPointError(f"{name[1:]} holds an infinity, so no checkpoint was written.")
    return {
        "class": type(model).__name__,
        "config": config,
        "unsaved": [key for key, value in config["settings"].items() if not _fits_json(value)],
        "notes": model.notes,
        "spaces": _describe(algo.spaces),
        "history": model.history,
        "messages": model.logger.messages,
        "demos": to_groups(getattr(model, "experts", ())),
        "state": state,
    }


def _fits_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def _describe(spaces: Any) -> str:
    return f"{spaces.observation} observations and {spaces.action} actions"


def restore_model(
    base: Any, run: PathLike, env: Any, env_kwargs: dict[str, Any] | None, changes: dict[str, Any]
) -> Any:
    """What `load` does. `base` is the class that all models derive from."""
    folder = pathlib.Path(run).expanduser().resolve()
    origin = folder, stamp(folder)
    content = read_checkpoint(run)
    config = content["config"]
    settings = _settings(config["settings"], content["unsaved"], changes)
    source: Any = None
    if not config.get("no_environment"):
        source = source_of(config, env, env_kwargs, rewards_matter=True)
        if _describe(source.spaces) != content["spaces"]:
            raise UsageError(f"The run has {content['spaces']}, but this environment has {_describe(source.spaces)}.")
    elif env is not None or env_kwargs:
        raise UsageError("This run was cloned with no environment, and loads with none. To run it in one, use eval.")

    state = content["state"]
    # A learner's class is one of its settings, which `changes` may replace.
    model_class = base.subclass_named("Algorithm" if state["trainer"] is None else content["class"])
    with from_file(config["settings"]):
        model = model_class.from_settings(source, from_groups(content["demos"]), settings)
    restore(model.algo, state["algo"])
    if model is not model.algo:
        restore(model, state["trainer"])
    model.notes, model.origin = content["notes"], origin
    model.logger.history[:], model.logger.messages[:] = content["history"], content["messages"]
    model.algo.after_load()
    return model


def _settings(saved: dict[str, Any], unsaved: list[str], changes: dict[str, Any]) -> dict[str, Any]:
    free = [name for name in CHANGEABLE if f"algo.{name}" in saved or name == "device"]
    names_code = [key for key, value in saved.items() if isinstance(value, StoredText) and key in _MAY_NAME_CODE]
    open_keys = [*unsaved, *names_code, *_CLASSES, *(f"algo.{name}" for name in free)]
    keys = {name: key for key in open_keys for name in (key.rpartition(".")[2], key)}
    for name, value in changes.items():
        if name not in keys or (name in _CLASSES and isinstance(value, dict)):
            if any(key.rpartition(".")[2] == name.rpartition(".")[2] for key in saved):
                raise UsageError(f"A loaded run keeps its {name} settings. These may change: {', '.join(free)}.")
            raise unknown_name("setting", name, keys)
    given = {keys[name]: value for name, value in changes.items()}
    for key in set(unsaved) - given.keys():
        raise UsageError(f"A file cannot hold this run's {key}. Pass it again: load(run, {key.partition('.')[2]}=…).")
    return {**saved, **given}
