import numpy as np
import pytest

from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import TensorFlowOps
from irl_lib.optim.svgd import SVGD, stein_direction

MEAN, STD = np.float32([1.0, -2.0]), np.float32([0.5, 2.0])


def stein_by_loops(particles, slopes):
    n = len(particles)
    squared = np.array([[np.sum((a - b) ** 2) for b in particles] for a in particles])
    bandwidth = np.median(squared) / (2 * np.log(n + 1)) or 1
    direction = np.zeros_like(particles)
    for i, j in np.ndindex(n, n):
        kernel = np.exp(-squared[i, j] / (2 * bandwidth))
        direction[i] += kernel * (slopes[j] + (particles[i] - particles[j]) / bandwidth) / n
    return direction


@pytest.mark.parametrize(("n", "spread"), [(1, 1), (2, 1), (4, 1), (5, 1), (3, 0)])
def test_the_direction_is_the_kernels_mean_of_gradient_and_repulsion(n, spread):
    particles, slopes = np.random.default_rng(n).normal(size=(2, n, 3))
    particles = 4 + spread * particles
    found = GraphFunction(lambda given: stein_direction(**given))({"particles": particles, "slopes": slopes})
    np.testing.assert_allclose(found, stein_by_loops(particles, slopes), atol=1e-4)


def gaussian(params, batch):
    return -0.5 * TensorFlowOps().sum(((params["x"] - MEAN) / STD) ** 2, 1), {}


def descend(interact):
    start = {"x": np.random.default_rng(0).normal(-3, 0.1, (100, 2)).astype(np.float32)}
    params, _ = SVGD(gaussian, interact).run(start, {"none": np.zeros(1)}, np.zeros((700, 1), int), 0.1)
    return params["x"]


def test_the_particles_recover_a_gaussian_and_stay_apart():
    particles = descend(interact=True)
    np.testing.assert_allclose(particles.mean(axis=0), MEAN, atol=0.05)
    np.testing.assert_allclose(particles.var(axis=0), STD**2, rtol=0.15)
    distances = np.linalg.norm(particles[:, None] - particles, axis=2) + np.eye(100)
    assert distances.min() > 1e-3 and np.median(distances.min(axis=1)) > 0.05


def test_without_interaction_they_all_fall_into_the_mode():
    np.testing.assert_allclose(descend(interact=False), np.tile(MEAN, (100, 1)), atol=0.02)


def test_a_density_of_nan_is_rejected():
    svgd = SVGD(lambda params, batch: (TensorFlowOps().log(params["x"][:, 0]), {}), compile=False)
    with pytest.raises(FloatingPointError, match="SVGD"):
        svgd.run({"x": np.float32([[-1], [1]])}, {"none": np.zeros(1)}, np.zeros((1, 1), int), 0.1)
    assert not svgd.moments
