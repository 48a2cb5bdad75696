"""Task codes, and the transports that carry tasks to workers."""

from irl_lib.workers.tasks import LearnerResult, LearnerTask, LearnFromPathsTask, SamplingResult, SamplingTask

__all__ = ["LearnFromPathsTask", "LearnerResult", "LearnerTask", "SamplingResult", "SamplingTask"]
