"""The selection of the torch device."""

import torch

from bidarena.learning import devices


def test_auto_selects_only_tested_devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "TESTED_DEVICES", ("cpu",))
    assert devices.find_device("auto").type == "cpu"
    assert devices.find_device("cuda").type == "cuda"
    monkeypatch.setattr(devices, "TESTED_DEVICES", ("cuda", "cpu"))
    assert devices.find_device("auto").type == "cuda"
