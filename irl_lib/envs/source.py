"""Making environments from an id, a factory or an instance, in this process or in a worker."""

from __future__ import annotations

import collections
import contextlib
import copy
import importlib
import importlib.util
import sys
import warnings
from typing import Any, Iterator

from irl_lib.envs.adapter import Env
from irl_lib.envs.stored import encode, wrapper_names
from irl_lib.envs.vector import FirstCopy, Vector, is_vector
from irl_lib.errors import UsageError
from irl_lib.process import owns_process

_PACKAGES = ("gymnasium", "gym")
_simulator_messages: collections.deque[str] = collections.deque(maxlen=100)


class EnvSource:
    """A checked recipe for an environment. Unless it holds an instance, it can be sent to a worker."""

    def __init__(self, env: Any, env_kwargs: dict[str, Any] | None = None, max_pathlength: int | None = None) -> None:
        self.id = env if isinstance(env, str) else None
        self.is_instance = self.id is None and (
            not callable(env) or (hasattr(env, "step") and not isinstance(env, type))
        )
        self.env_kwargs = dict(env_kwargs or {})
        if self.is_instance and self.env_kwargs:
            raise UsageError("env_kwargs cannot change an environment that is already made. Pass an id or a factory.")
        self._env = env
        self._max_pathlength = max_pathlength
        self._package = _find_package(env) if self.id is not None else ""
        self._uses_mujoco = self.id is not None and _is_mujoco_id(self._package, self.id)
        self._registrations: list[tuple[str, Any]] = []
        with contextlib.closing(self._adapt(self._make_raw())) as probe:
            self.spaces = probe.spaces
            self.has_learned_reward = probe.has_learned_reward
            self.wrappers = wrapper_names(probe.raw)
            self.is_vector = isinstance(probe, Vector)
            #: How many environments one call of the recipe gives.
            self.width = probe.width if isinstance(probe, Vector) else 1
            if self.id is None and not self.is_instance:
                self._check_copies_differ(probe.raw)
            if not self.is_instance:
                single = getattr(_unwrapped(probe.raw), "envs", [probe.raw])[0] if self.is_vector else probe.raw
                self._registrations = _registrations(single, self.id)
                self._uses_mujoco = any("MujocoEnv" in base.__name__ for base in type(_unwrapped(single)).__mro__)

    def _check_copies_differ(self, first: Any) -> None:
        second = self._adapt(self._make_raw())
        if _unwrapped(second.raw) is _unwrapped(first):
            raise UsageError(
                "This function returns the same environment each time, so its copies would mix their episodes. "
                "Make a new one inside the function, or pass the instance itself."
            )
        second.close()

    def describe(self) -> dict[str, Any]:
        """For config.json. `env` is None if JSON cannot hold the recipe."""
        wrapped = {kind: names for kind, names in self.wrappers.items() if names}
        try:
            return {"env": self.id, "env_kwargs": encode(self.env_kwargs), **wrapped}
        except (TypeError, RecursionError):
            return {"env": None, "env_kwargs": {}, **wrapped}

    def make(self) -> Env:
        """A new environment, or the one instance. Of a vector environment it is the first copy."""
        made = self._adapt(self._make_raw())
        if isinstance(made, Env):
            return made
        first = Env(FirstCopy(made))
        first.has_learned_reward = made.has_learned_reward
        return first

    def make_vector(self) -> Vector:
        """A new vector environment, or the one instance. This is only for a source that `is_vector`."""
        return Vector(self._make_raw(), self._max_pathlength, owned=not self.is_instance)

    def _adapt(self, raw: Any) -> Env | Vector:
        return (Vector if is_vector(raw) else Env)(raw, self._max_pathlength, owned=not self.is_instance)

    def _make_raw(self) -> Any:
        if self.is_instance:
            return self._env
        for package, spec in self._registrations:
            if _lookup(package, spec.id) is None:
                _registry(package)[spec.id] = spec
        # Nothing is known yet of what a factory makes at its first call.
        may_warn = self._uses_mujoco or hasattr(sys.modules.get("mujoco"), "get_mju_user_warning")
        with _mujoco_warnings_routed() if may_warn else contextlib.nullcontext():
            if self.id is None:
                return self._env(**self.env_kwargs)
            return _make_by_id(self._package, self.id, self.env_kwargs)


def _registry(package: str) -> dict[str, Any]:
    registry = importlib.import_module(f"{package}.envs.registration").registry
    return getattr(registry, "env_specs", registry)  # gym before 0.24 wraps the mapping


def _lookup(package: str, name: str | None) -> Any:
    # Older gym's mapping raises errors of its own for a name that it lacks.
    registry = _registry(package)
    return registry[name] if name is not None and name in set(registry) else None


def _find_package(env_id: str) -> str:
    """gymnasium, unless only an already imported gym can make the id."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    elif "Gravity" in name:
        import_module("irl_lib.envs.gravity")
    in_gym = "gym" in sys.modules and _lookup("gym", name) and _is_missing(_lookup("gymnasium", name))
    return "gym" if in_gym else "gymnasium"


def _is_missing(spec: Any) -> bool:
    """gymnasium keeps the ids of tasks that it has dropped, such as Hopper-v2, for a function that only raises."""
    if spec is None:
        return True
    maker = spec.entry_point
    return getattr(maker, "__module__", "") == "gymnasium.envs" and maker.__name__.startswith("_raise")


def import_module(module: str) -> None:
    """Import a module that the user named."""
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise UsageError(f"Cannot import '{module}': {error}.") from error


def id_or_factory(text: str) -> Any:
    """What the user means by module:name: an id that the module registers, or else its function of that name."""
    module, _, name = text.rpartition(":")
    if not module or _lookup(_find_package(text), name):
        return text
    factory = getattr(sys.modules[module], name, None)
    return factory if callable(factory) and not hasattr(factory, "step") else text


def _registrations(raw: Any, env_id: str | None) -> list[tuple[str, Any]]:
    """The registry entries behind `raw`, for workers, which never run the script that registered them."""
    if ":" in (env_id or ""):
        return []  # the id names the module that registers it
    spec = getattr(_unwrapped(raw), "spec", None)
    name = getattr(spec, "id", None) or env_id
    found = []
    for package in _PACKAGES:
        in_use = any(base.__module__.startswith(f"{package}.") for base in type(raw).__mro__)
        entry = copy.copy(_lookup(package, name)) if in_use else None
        if entry is not None:
            if isinstance(entry.entry_point, str) and entry.entry_point.startswith("__main__:"):
                entry.entry_point = getattr(sys.modules["__main__"], entry.entry_point.partition(":")[2])
            found.append((package, entry))
    return found


def _make_by_id(package: str, env_id: str, env_kwargs: dict[str, Any]) -> Any:
    module = importlib.import_module(package)
    # The checkers cost time, and gym's fails on NumPy 2. gym has the switch from 0.24 on.
    has_checker = importlib.util.find_spec(f"{package}.wrappers.env_checker") or package == "gymnasium"
    options = {"disable_env_checker": True} if has_checker else {}
    try:
        with warnings.catch_warnings():
            # Demonstrations fix the version, so advice to upgrade it would mislead.
            warnings.filterwarnings("ignore", message=".*out of date")
            return module.make(env_id, **{**options, **env_kwargs})
    except (module.error.DependencyNotInstalled, ImportError) as error:
        advice = " irl_lib's 'mujoco' extra brings it." if "[mujoco]" in str(error) else ""
        raise UsageError(f"{env_id} needs a package that is missing: {_one_line(error)}{advice}") from error
    except module.error.Error as error:
        unknown = isinstance(error, module.error.UnregisteredEnv)
        advice = " If it is your own, import it first (--import MODULE)." if unknown else ""
        raise UsageError(f"Cannot make the environment '{env_id}': {_one_line(error)}{advice}") from error
    except (TypeError, ValueError) as error:
        if not env_kwargs:
            raise
        cause = _one_line(error).partition(" was raised from")[0]
        raise UsageError(f"{env_id} does not take env_kwargs {env_kwargs}: {cause}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _unwrapped(raw: Any) -> Any:
    return getattr(raw, "unwrapped", raw)


def _is_mujoco_id(package: str, env_id: str) -> bool:
    return "mujoco" in str(getattr(_lookup(package, env_id.rpartition(":")[2]), "entry_point", ""))


@contextlib.contextmanager
def _mujoco_warnings_routed() -> Iterator[None]:
    """Left alone, MuJoCo prints its warnings and drops MUJOCO_LOG.TXT. In a process of our own this lasts for good."""
    with contextlib.ExitStack() as stack:
        if sys.modules.get("mujoco") or importlib.util.find_spec("mujoco"):
            import mujoco

            if mujoco.get_mju_user_warning() is None:
                mujoco.set_mju_user_warning(lambda text: _simulator_messages.append(f"MuJoCo: {text}"))
                if not owns_process():
                    stack.callback(mujoco.set_mju_user_warning, None)
        yield


def take_simulator_messages() -> list[str]:
    """What the simulator has warned of in this process since the last call."""
    messages = list(dict.fromkeys(_simulator_messages))
    _simulator_messages.clear()
    return messages
