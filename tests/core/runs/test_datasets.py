"""Minari itself finds the datasets that are recorded below its root."""

import minari
import pytest

import rlplug
from helpers import Scripted


@pytest.fixture
def root(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    return tmp_path / "root"


def record(folder):
    rlplug.evaluate(lambda obs, mask: 0, Scripted, 2, record=folder)


@pytest.mark.parametrize("dataset_id", ["log-v0", "shop/log-v0", "eu/shop_2/day-1-v12"])
def test_minari_lists_and_loads_a_recording_by_its_id(root, dataset_id):
    record(f"root/{dataset_id}")
    assert list(minari.list_local_datasets()) == [dataset_id]
    dataset = minari.load_dataset(dataset_id)
    assert (dataset.id, dataset.total_steps) == (dataset_id, 10)


@pytest.mark.parametrize("name", ["log", "my shop/log-v0", "a/log-v0", "data/log-v0"])
def test_a_path_that_would_break_minaris_list_is_refused(root, name):
    with pytest.raises(rlplug.RlplugError, match="Minari could not list"):
        record(root / name)
    assert not root.exists()
