"""Reading, recording and saving demonstrations."""

from irl_lib.demos.arrays import rollouts_from_arrays
from irl_lib.demos.bundled import bundled_demonstrations
from irl_lib.demos.load import load_expert_rollouts
from irl_lib.demos.native import save_rollouts
from irl_lib.demos.record import record_rollouts

__all__ = ["bundled_demonstrations", "load_expert_rollouts", "record_rollouts", "rollouts_from_arrays", "save_rollouts"]
