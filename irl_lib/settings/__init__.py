"""Keyword settings. Each is declared once, with its type, its default, a sentence and what it depends on.

    class Mine(TRPO):
        decay: float = number(1e-4, doc="The weight of the L2 penalty.")
        decay_biases: bool = flag(False, doc="Penalise the biases too.", needs=above_zero("decay"))

The checks, the signature, the docstring, `--help-settings` and config.json all follow from that.
"""

from irl_lib.settings.configurable import Configurable, Part, argument, from_file, unknown_name
from irl_lib.settings.kinds import (
    Need,
    Setting,
    above_zero,
    choice,
    count,
    flag,
    number,
    optional,
    positive,
    sizes,
    unset,
    when,
)
from irl_lib.trust import function_named

__all__ = [
    "Configurable",
    "Need",
    "Part",
    "Setting",
    "above_zero",
    "argument",
    "choice",
    "count",
    "flag",
    "from_file",
    "function_named",
    "number",
    "optional",
    "positive",
    "sizes",
    "unknown_name",
    "unset",
    "when",
]
