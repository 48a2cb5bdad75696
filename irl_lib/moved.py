"""Import paths of earlier releases. Each still gives the names that it had, from the modules that hold them now."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import sys
import types
from typing import Any

_ALGOS = {
    "core": "learner model presets",
    "rl": "a3c acktr acktr_base actor critics ddpg estimators off_policy off_policy_imitation on_policy option_critic "
    "ppo trpo",
    "imitation": "absorbing adversarial cloning curiosity warm_start",
}

#: For each old module, the modules that hold its names now. All are given without `irl_lib.`.
MOVED: dict[str, tuple[str, ...]] = {
    **{f"algos.{name}": (f"algos.{room}.{name}",) for room, names in _ALGOS.items() for name in names.split()},
    "algos.assembly": ("algos.core.assembly", "algos"),
    "algos.base": ("algos.core.algorithm",),
    "algos.interrupts": ("runs.interrupts",),
    "algos.bc": ("algos.imitation.bc", "algos.imitation.supervised"),
    "algos.checkpoints": ("algos.core.checkpoints", "algos.core.model"),
    "algos.methods": ("algos.imitation.methods", "algos"),
    "algos.trainer": ("algos.core.trainer", "algos.core.reward_source", "algos.imitation.imitator"),
    "results": (),
    "results.learned_reward": ("runs.learned_reward",),
    "results.pictures": ("runs.pictures",),
}


def submodule(package: str, name: str) -> types.ModuleType:
    """An old module as an attribute of its package, as in `irl_lib.algos.trpo.TRPO` after `import irl_lib.algos`."""
    if f"{package}.{name}".partition(".")[2] not in MOVED:
        raise AttributeError(f"module '{package}' has no attribute '{name}'")
    return importlib.import_module(f"{package}.{name}")


class _OldPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "irl_lib" or old not in MOVED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=not MOVED[old])

    def exec_module(self, module: types.ModuleType) -> None:
        homes = [importlib.import_module(f"irl_lib.{new}") for new in MOVED[module.__name__.partition(".")[2]]]
        if len(homes) == 1:
            # It is the same module under two names, so a constant that is changed through one changes in both.
            sys.modules[module.__name__] = homes[0]
            return
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})


sys.meta_path.append(_OldPaths())
