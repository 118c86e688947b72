"""Fixtures of the training tests."""

import pytest

import bidarena
from bidarena.learning.run_files import RunFiles


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "cli" not in request.fixturenames:  # Plotting takes longer than these training runs.
        monkeypatch.setattr(RunFiles, "plot_metrics", lambda *_, **__: None)


@pytest.fixture(scope="package", name="dataset")
def generate_tiny_dataset(tmp_path_factory):
    return bidarena.generate_dataset(tmp_path_factory.mktemp("data"), "tiny", days=5, logs=True)
