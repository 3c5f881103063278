"""Holds a task in the middle of a stage, on a worker that has loaded `FAULTS_PLUGIN`."""

from support.farm import wait_for


class Gate:
    def __init__(self, directory):
        directory.mkdir()
        self._directory = directory
        (directory / "entered").touch()
        #: The compile options that send a job through it.
        self.options = {"farm_passes": ["gate"], "cache_tag": str(directory)}

    def entrants(self):
        """The process id of the worker, for each task that has come to it."""
        return [int(pid) for pid in (self._directory / "entered").read_text().split()]

    def await_entrants(self, count):
        return wait_for(lambda: len(pids := self.entrants()) >= count and pids)

    def open(self):
        (self._directory / "open").touch()
