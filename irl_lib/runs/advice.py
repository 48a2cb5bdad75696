"""The known ways in which a run goes wrong, as its metrics show them."""

from __future__ import annotations

import math
from typing import Any

from irl_lib.envs.spaces import Space

#: A sign must last this many steps, since good runs show some for a while.
PATIENCE = 100_000
_LEAST_STD = 0.003


class Adviser:
    """Names each fault once."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}
        self._said: set[str] = set()

    def advice(self, row: dict[str, Any], actions: Space) -> list[str]:
        """What this iteration's metrics give reason to say."""
        steps, signs = row.get("TotalTimesteps", 0), _signs(row, actions)
        self._since = {sign: self._since.get(sign, steps) for sign in signs}
        due = [sign for sign in signs if steps - self._since[sign] >= PATIENCE and sign not in self._said]
        self._said.update(due)
        return due


def _signs(row: dict[str, Any], actions: Space) -> list[str]:
    signs = []
    loss = row.get("DiscriminatorCrossEntropyLoss", row.get("DiscriminatorLoss"))
    if loss is not None and 0 <= loss < 0.02 and (row.get("DiscriminatorAccuracy") or 0) > 0.995:
        signs.append(
            "The discriminator has won outright, so its reward hardly tells better steps from worse. "
            "Try a larger gradient_penalty_weight, or a smaller discriminator.learning_rate."
        )
    for column, advice in (("MeanGateDist_", "lambda_s, or fewer num_options"), ("OptionShare_", "option_entcoeff")):
        shares = [value or 0 for name, value in row.items() if name.startswith(column)]
        if len(shares) > 1 and max(shares) > 0.99:
            own_gate = column == "MeanGateDist_" and "GateKL" not in row
            remedy = "a smaller learning rate or KL limit" if own_gate else f"a larger {advice}"
            signs.append(f"The policy has collapsed to one option. Try {remedy}.")
    if row.get("Entropy") is not None and row["Entropy"] < _least_entropy(actions):
        signs.append(
            "The policy has no noise left, so it has stopped exploring. Try a larger entropy bonus (entcoeff)."
        )
    return signs


def _least_entropy(actions: Space) -> float:
    if actions.kind != "Box":
        return 0.002
    # Only narrow bounds lower the limit, since wide ones may stand for none.
    radii = [min(width / 2, 1) or 1 for width in (actions.high - actions.low).tolist()]
    return sum(math.log(_LEAST_STD * radius * math.sqrt(2 * math.pi * math.e)) for radius in radii)
