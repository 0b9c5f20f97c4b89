"""Import torch and torchvision, so that a broken install ends in one line. Either may raise anything."""

from __future__ import annotations

import importlib
from importlib import metadata

FIXES = {
    "torch": "Reinstall torch.",
    "torchvision": "Install torch and torchvision in one pip command, so that their releases and builds match.",
}
NPU_FIX = (
    "torch-npu needs Ascend's driver, the CPU build of torch, and the CANN toolkit of its release, with its "
    "set_env.sh sourced. With make, NPU_TORCH chooses the release."
)


def require() -> None:
    for name, fix in FIXES.items():
        try:
            importlib.import_module(name)
        except Exception as error:
            versions = {each: _version(each) for each in (*FIXES, "torch_npu")}
            found = ", ".join(f"{each} {version}" for each, version in versions.items() if version) or "no torch"
            cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
            fix = NPU_FIX if name == "torch" and versions["torch_npu"] else fix  # torch imports it by itself
            raise ImportError(f"{name} cannot be imported ({cause}). Found {found}. {fix}") from error


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
