"""GPU hardware, and what probing it finds."""

from pathlib import Path

import pytest

from bootstrap.adapters import role_sources

RULES = role_sources.catalog()["nvidia_driver"].data["_nvidia_rules"]
IDS = {"v100": "1db5", "l4": "27b8", "a100": "20b2", "h100": "2330", "b200": "2901", "gb200": "2941"}


def recording(name):
    path = Path(__file__).parents[4] / "shared/recordings" / name
    if not path.exists():
        pytest.skip(f"{name} is not here")
    return path.read_text()


def board(model="h100", count=8, **traits):
    return {
        "gpus": [{"bus": f"0000:{0x10 + n:x}:00.0", "id": IDS.get(model, model)} for n in range(count)],
        "nvswitches": 4 if count > 4 and model in ("a100", "h100") else 0,
        "switch_bridges": 4 if model == "b200" else 0,
        "secure_boot": False, "dkms_key_enrolled": False, "nouveau": False, "has_headers": True, "next_kernel": "",
        **traits,
    }  # fmt: skip


def state(hardware, driver=""):
    """Returns the probed state of healthy GPUs with this driver version, or with no driver."""
    gpus = [
        {
            "index": n, "uuid": f"GPU-{n}", "model": "NVIDIA H100 80GB HBM3", "bus": device["bus"],
            "memory_mb": 81559, "persistent": True, "mig": False, "mig_pending": False, "mig_devices": [],
            "fabric_state": "Completed", "fabric_status": "Success", "nvlinks": 18,
        }
        for n, device in enumerate(hardware["gpus"] if driver else ())
    ]  # fmt: skip
    return {
        "hardware": hardware, "loaded": driver, "installed": driver, "library": driver, "flavour": "open",
        "gpus": gpus, "lost": [], "error": "", "fabric_manager_runs": bool(driver), "xids": [], "users": [],
    }  # fmt: skip
