"""maturin's build backend, with the third-party notices added to each wheel."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

# A backend runs in the project's root.
NOTICES = Path("packaging/data/data/share/doc/fatlink/THIRD-PARTY-NOTICES.txt")

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(*arguments: Any, **options: Any) -> str:
    notices = subprocess.run([sys.executable, "scripts/notices"], check=True, stdout=subprocess.PIPE).stdout
    NOTICES.parent.mkdir(parents=True, exist_ok=True)
    NOTICES.write_bytes(notices)
    try:
        return maturin.build_wheel(*arguments, **options)
    finally:
        NOTICES.unlink()
