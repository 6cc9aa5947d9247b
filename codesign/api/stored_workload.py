"""A workload with the name and the files that it has in a front's folder."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from codesign.base.arrays import npy_bytes
from codesign.base.errors import InputError
from codesign.base.files import digest, json_bytes
from codesign.base.progress import notice
from codesign.ir.storage import read_workload
from codesign.ir.widths import precision_summary
from codesign.ir.workload import Workload

FOLDER = "workloads"


class StoredWorkload:
    """It is named by its content, so a later exploration never overwrites an earlier one's."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.has_changed = workload, False

    @classmethod
    def read(cls, folder: Path, name: str, where: str) -> "StoredWorkload":
        """`where` is the file that refers to it."""
        path = folder / FOLDER / f"{name}.json"
        if not name.isalnum() or not path.exists():
            raise InputError(
                f"{where}: its workload {path} is missing; move the whole folder, not one file"
            )
        stored = cls(read_workload(path))
        stored.has_changed = stored.name != name
        if stored.has_changed:
            notice(f"{path} or its data has changed since it was explored")
        stored.name = name
        return stored

    @cached_property
    def parent(self) -> "StoredWorkload | None":
        """The float model that it was quantised from."""
        model = self.workload.parent if self.workload.needs_parent else None
        return StoredWorkload(model) if model else None

    @cached_property
    def name(self) -> str:
        workload = self.workload
        parts = [digest(key, npy_bytes(array)) for key, array in sorted(workload.data.items())]
        parts += [self.parent.name] if self.parent else []
        return f"w{digest(json_bytes(workload.document('', '')), *parts)[:12]}"

    @cached_property
    def macs(self) -> int:
        return self.workload.macs

    @cached_property
    def precision(self) -> str:
        return precision_summary(self.workload)

    @property
    def data_file(self) -> str:
        return f"{self.name}.data.npz"


def stored_files(sources: Iterable[StoredWorkload], folder: Path) -> dict[Path, bytes]:
    """Those of each workload and of its parent, once."""
    distinct = {each.name: each for source in sources for each in (source.parent, source) if each}
    files: dict[Path, bytes] = {}
    for name, source in distinct.items():
        parent_file = f"{source.parent.name}.json" if source.parent else ""
        files |= source.workload.own_files(folder / FOLDER / f"{name}.json", parent_file)
    return files
