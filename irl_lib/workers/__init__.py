"""Task codes, and the transports that carry tasks to workers."""

from irl_lib.workers.tasks import LearnerResult, LearnerTask, SamplingResult, SamplingTask

__all__ = ["LearnerResult", "LearnerTask", "SamplingResult", "SamplingTask"]
