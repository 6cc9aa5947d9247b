"""Data blocks: each is created for its first user, and freed after its last."""

import threading
from collections.abc import Callable, Hashable

import numpy as np

from codesign.base.arrays import Array


class Blocks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._arrays: dict[Hashable, Array] = {}
        self._users: dict[Hashable, int] = {}
        self.bytes = self.most_bytes = 0

    def create(self, key: Hashable, size: int, dtype: str, users: Callable[[], int]) -> Array:
        """Or the one that exists. `users` counts all that will release it."""
        with self._lock:
            if key not in self._arrays:
                self._arrays[key], self._users[key] = np.empty(size, dtype), users()
                self.bytes += self._arrays[key].nbytes
                self.most_bytes = max(self.most_bytes, self.bytes)
            return self._arrays[key]

    def __getitem__(self, key: Hashable) -> Array:
        return self._arrays[key]

    def release(self, key: Hashable) -> None:
        with self._lock:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self.bytes -= self._arrays.pop(key).nbytes
