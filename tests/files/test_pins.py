import hashlib
import json
import shutil

import pytest

from onionlite import Onion, OnionError
from onionlite.hub import manifest
from onionlite.hub.manifest import DATASETS, MODELS, Pin
from tests.support import shared


@pytest.fixture
def mirror(server, small, tmp_path, monkeypatch):
    """The small model, pinned as `gpt2` and served on loopback, with an empty home."""
    folder, address = server
    shutil.copytree(small, folder / "repo")
    files = [(path.name, path.read_bytes()) for path in sorted(small.iterdir())]
    pins = [
        Pin(n, f"https://huggingface.co/repo/{n}", len(b), hashlib.sha256(b).hexdigest()) for n, b in files
    ]
    for table in (manifest.MODELS, manifest.PINNED):
        monkeypatch.setitem(table, "gpt2", pins)
    monkeypatch.setenv("HF_ENDPOINT", address)
    monkeypatch.setenv("ONIONLITE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    return folder / "repo"


def test_the_manifest_holds_the_published_facts():
    for name, entry in json.loads(shared("weights.json").read_text()).items():
        assert {pin.file: {"bytes": pin.bytes, "sha256": pin.sha256} for pin in MODELS[name]} == entry[
            "files"
        ]
        assert all(entry["revision"] in pin.url for pin in MODELS[name])


def test_the_command_fetches_and_says_so_but_the_library_never_does(cli, mirror):
    with pytest.raises(OnionError, match="onionlite fetch gpt2"):
        Onion.load("gpt2")
    assert "fetching gpt2/model.safetensors" in cli("scan", "--text", "a b").err
    assert "fetching" not in cli("scan", "--text", "a b").err


def test_offline_fetches_nothing(refused, mirror, monkeypatch):
    assert "downloads are off" in refused("scan", "--text", "a", "--offline")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "downloads are off" in refused("scan", "--text", "a")
    assert not manifest.home().exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x01"])
def test_a_damaged_file_is_named_never_used_and_fetched_again(cli, refused, mirror, damage):
    assert cli("fetch").status == 0
    path = manifest.home() / "gpt2" / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert "gpt2/model.safetensors is damaged" in refused("verify")
    with pytest.raises(OnionError, match="damaged"):
        Onion.load("gpt2")
    assert "which is damaged" in cli("scan", "--text", "a b").err
    assert cli("verify").status == 0


def test_fetching_to_another_folder_replaces_none_of_its_files(refused, mirror, tmp_path):
    (own := tmp_path / "models/gpt2/config.json").parent.mkdir(parents=True)
    own.write_text("my own model")
    assert "is not the pinned file" in refused("fetch", "gpt2", "--to", "models")
    assert own.read_text() == "my own model"


def test_an_altered_download_is_not_kept(refused, mirror):
    (mirror / "config.json").write_text("{}")
    assert "could not fetch" in refused("fetch", "gpt2")
    assert list((manifest.home() / "gpt2").iterdir()) == []


def test_a_carried_folder_is_checked_against_the_installed_manifest(cli, refused, mirror, tmp_path):
    assert cli("fetch", "gpt2", "--to", "carry").status == cli("verify", "carry").status == 0
    (tmp_path / "carry/gpt2/config.json").write_text("{}")
    forged = {"models": {"gpt2": {"config.json": {"bytes": 2, "sha256": hashlib.sha256(b"{}").hexdigest()}}}}
    (tmp_path / "carry/manifest.json").write_text(json.dumps(forged))
    assert "config.json is damaged" in refused("verify", "carry")
    assert "holds no pinned" in refused("verify", tmp_path / "served")


@pytest.mark.parametrize("name", DATASETS)
def test_data_sets_are_fetched_from_a_mirror(cli, server, tmp_path, monkeypatch, name):
    folder, address = server
    for pin in DATASETS[name]:
        (path := folder / pin.url.split("/", 3)[3]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shared(f"data/{name}/{pin.file}"), path)
    monkeypatch.setenv("ONIONLITE_DATA_ENDPOINT", address)
    monkeypatch.setenv("ONIONLITE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    assert cli("fetch", name).status == cli("verify").status == 0
    assert cli("poison", f"{name}/dev.tsv", "--corpus", name, "-o", "out.tsv").status == 0
