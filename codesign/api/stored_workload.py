"""A workload with the name and the files that it has in a front's folder."""

from functools import cached_property
from pathlib import Path

from codesign.base.arrays import npy_bytes
from codesign.base.errors import InputError
from codesign.base.files import digest, json_bytes
from codesign.base.progress import notice
from codesign.ir.storage import graph_document, read_workload, workload_files
from codesign.ir.workload import Workload

FOLDER = "workloads"


class StoredWorkload:
    """It is named by its content, so a later exploration never overwrites an earlier one's."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    @classmethod
    def read(cls, folder: Path, name: str, where: str) -> "StoredWorkload":
        """`where` is the file that refers to it."""
        path = folder / FOLDER / f"{name}.json"
        if not name.isalnum() or not path.exists():
            raise InputError(
                f"{where}: its workload {path} is missing; move the whole folder, not one file"
            )
        stored = cls(read_workload(path))
        if stored.name != name:
            notice(f"{path} or its data has changed since it was explored")
        stored.name = name
        return stored

    @cached_property
    def name(self) -> str:
        return f"w{_fingerprint(self.workload)[:12]}"

    @property
    def data_file(self) -> str:
        return f"{self.name}.data.npz"

    def files(self, folder: Path) -> dict[Path, bytes]:
        return workload_files(self.workload, folder / FOLDER / f"{self.name}.json")


def _fingerprint(workload: Workload) -> str:
    parts = [digest(key, npy_bytes(array)) for key, array in sorted(workload.data.items())]
    if workload.parent and workload.inherited:
        parts.append(_fingerprint(workload.parent.workload))
    return digest(json_bytes(graph_document(workload, "", "")), *parts)
