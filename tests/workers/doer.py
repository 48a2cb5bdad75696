"""A worker in a module of its own, so that its process starts without importing the tests."""

from irl_lib.workers.tasks import Worker


class Doer(Worker):
    def __init__(self, name=0):
        self.name = name

    def on_do(self, action):
        return action(self.name)
