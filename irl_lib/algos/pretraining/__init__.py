"""Stages that make candidate policies from demonstrations, far more cheaply than the adversarial game does."""
