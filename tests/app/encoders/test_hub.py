"""Models in the Hugging Face cache, against a stand-in for the hub."""

import hashlib
import zlib
from fnmatch import fnmatch

import pytest

from openvmr.common.defaults import DEFAULT_ENCODER
from openvmr.common.device import choose_runtime
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import PretrainedEncoder

VISION = ["config.json", "preprocessor_config.json", "model.safetensors"]


class Hub:
    """Lays out files as the hub's client does. Those in `failing` fail, after the others have arrived."""

    def __init__(self, cache):
        self.cache, self.commit, self.failing, self.calls = cache, "1" * 40, set(), 0
        self.files = dict.fromkeys([*VISION, "tokenizer_config.json", "tokenizer.json", "tokenizer.model"], "{}")

    def download(self, name, allow_patterns, **_):
        self.calls += 1
        repo = self.cache / f"models--{name.replace('/', '--')}"
        self.folder = repo / "snapshots" / self.commit
        for folder in (self.folder, repo / "refs", repo / "blobs"):
            folder.mkdir(parents=True, exist_ok=True)
        (repo / "refs/main").write_text(self.commit)
        wanted = {file for file in self.files if any(fnmatch(file, pattern) for pattern in allow_patterns)}
        for file in wanted - self.failing - {path.name for path in self.folder.iterdir()}:
            blob = repo / "blobs" / hashlib.sha256(self.files[file].encode()).hexdigest()
            blob.write_text(self.files[file])
            (self.folder / file).symlink_to(blob)
        if wanted & self.failing:
            raise ConnectionError("reset")
        return str(self.folder)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    stand_in = Hub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", stand_in.download)
    return stand_in


def revision(name="some/model"):
    return PretrainedEncoder(name, choose_runtime()).revision


@pytest.mark.parametrize(
    ("name", "also"),
    [
        ("some/model", []),
        ("some/model", ["tokenizer_config.json"]),
        (DEFAULT_ENCODER, ["tokenizer_config.json", "tokenizer.json"]),
    ],
)
def test_a_partial_copy_is_completed_once(hub, name, also):
    hub.download(name, VISION + also)
    first, calls = revision(name), hub.calls
    assert {path.name for path in hub.folder.iterdir()} == set(hub.files)
    assert (revision(name), hub.calls) == (first, calls)


def test_a_download_that_lost_one_file_is_taken_up_again(hub):
    hub.failing = {"tokenizer.model"}
    with pytest.raises(OpenVMRError, match="could not download"):
        revision()
    hub.failing = set()
    revision()
    assert (hub.folder / "tokenizer.model").is_file()


@pytest.mark.parametrize(
    ("changed", "same"), [("README.md", True), ("model.safetensors", False), ("preprocessor_config.json", False)]
)
def test_indexes_outlive_a_commit_unless_it_changes_the_embeddings(hub, changed, same):
    before = revision()
    hub.commit, hub.files[changed] = "2" * 40, "[]"
    hub.download("some/model", ["*"])
    assert (revision() == before) == same


def test_a_folder_without_a_tokenizer_is_refused(hub):
    with pytest.raises(OpenVMRError, match=r"has no tokenizer_config\.json"):
        revision(hub.download("some/model", VISION))


def test_the_revision_that_names_stored_indexes_keeps_its_form(hub):
    assert revision() == f"{hashlib.sha256(b'{}').hexdigest()}-{zlib.crc32(b'{}{}')}"
