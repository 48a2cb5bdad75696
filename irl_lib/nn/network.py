"""Running a policy's or a discriminator's network in a session, if it is written in TensorFlow itself."""

from __future__ import annotations

import copy
import functools
import sys
from typing import Any, Callable, ClassVar

import numpy as np

from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import Arrays, Ops, TensorFlowOps
from irl_lib.nn.variables import undeclared_error, weights_from


class Network:
    """Has weights in `params`, and methods `(ops, params, inputs)` that run on NumPy or in a graph.

    With `uses_tensorflow`, those methods always run in a graph, where they may ask for variables. `setup` then ends by
    running them once, and adds those variables to `params`.
    """

    #: Set this if the network calls TensorFlow itself. It then acts or scores in a session.
    uses_tensorflow: ClassVar[bool] = False
    #: The methods that the library calls. The variables of each but the first have its name as a prefix.
    network_methods: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "setup" in vars(cls):
            cls.setup = _finishing(vars(cls)["setup"])  # type: ignore[attr-defined]

    def _no_params(self) -> Arrays:
        """What `init_params` gives if a subclass does not write it."""
        if not self.uses_tensorflow:
            name = type(self).__name__
            raise NotImplementedError(f"{name} needs init_params, or uses_tensorflow = True if it asks for variables.")
        return {}

    def _run_once(self) -> None:
        """Call the network's methods on any input of the right shape."""
        raise NotImplementedError

    def _finish_setup(self: Any, rng: np.random.Generator) -> None:
        """Follows the `setup` of the last subclass, since the network may need anything that this makes."""
        if self.uses_tensorflow:
            # A copy, so that what the network draws later is the same with variables and without.
            self._find_variables(int(copy.deepcopy(rng).integers(2**31)))
        elif "tensorflow" in sys.modules and self._has_users_network():
            self._refuse_variables()

    def _has_users_network(self) -> bool:
        methods = [getattr(type(self), name, None) for name in self.network_methods]
        return any(not str(getattr(method, "__module__", "")).startswith("irl_lib.") for method in methods if method)

    def _find_variables(self: Any, seed: int) -> None:
        names = [name for name in self.network_methods if hasattr(self, name)]
        methods = {name: _InSession(self, name, seed) for name in names}
        vars(self).update(methods)
        self._run_once()
        for method in methods.values():
            method.function = GraphFunction(method.build, on_cpu=True)

    def _refuse_variables(self: Any) -> None:
        """On NumPy, each call would make its variables anew."""
        before, self.params = self.params, dict(self.params)
        try:
            self._find_variables(0)
        except Exception:
            pass  # this was only a look: any real fault shows where the network is used
        finally:
            found, self.params = self.params.keys() - before.keys(), before
            for name in self.network_methods:
                vars(self).pop(name, None)
        if found:
            raise undeclared_error(self)

    def _close_sessions(self) -> None:
        """Drop the network's graphs, as is needed when something changes that they hold as a constant."""
        for method in vars(self).values():
            if isinstance(method, _InSession):
                method.function.close()


def _finishing(setup: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(setup)
    def finishing_setup(self: Any, *args: Any, **kwargs: Any) -> None:
        _set_up(self, setup, args, kwargs)

    return finishing_setup


def _set_up(network: Any, setup: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if "_setting_up" in vars(network):  # a subclass's setup has called this one
        setup(network, *args, **kwargs)
        return
    network._setting_up = True
    try:
        setup(network, *args, **kwargs)
    finally:
        del network._setting_up
    generators = [value for value in (*args, *kwargs.values()) if isinstance(value, np.random.Generator)]
    if network.network_methods and hasattr(network, "params"):
        network._finish_setup(generators[0] if generators else np.random.default_rng(0))


class _InSession:
    """Stands for one method of one network. Given NumPy's `ops`, it runs the method in a session of its own."""

    def __init__(self, network: Network, name: str, seed: int) -> None:
        self._network, self._name = network, name
        self.function = GraphFunction(self.build, on_cpu=True, sizing_seed=seed)

    def __call__(self, ops: Ops, params: Arrays, *inputs: Any, **named: Any) -> Any:
        if not isinstance(ops, TensorFlowOps):
            (given,) = *inputs, *named.values()
            return self.function(params, given if isinstance(given, dict) else {"": given})
        network, name = self._network, self._name
        with weights_from(params, "" if name == network.network_methods[0] else name):
            return getattr(type(network), name)(network, ops, params, *inputs, **named)

    def build(self, params: Arrays, inputs: Arrays) -> Any:
        return self(TensorFlowOps(), params, inputs.get("", inputs))
