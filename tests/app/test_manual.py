"""The manual's commands and Python examples run as written, on small stand-ins for the files that they name."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import uvicorn

import openvmr
from openvmr.actions import recipe as action_recipes
from openvmr.cli import build_parser
from openvmr.common.defaults import SAMPLE
from openvmr.encoders import paired as encoder
from openvmr.encoders.sentences import load_sentence_encoder
from openvmr.grounding import recipes
from tests.app.conftest import skipped_without_the_hub

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = [
    pytest.param(block[1], block[2], id=f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    for text in [page.read_text(encoding="utf-8")]
    for block in re.finditer(r"^```(sh|console|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    if re.search(r"\bopenvmr(_ext)?[ .]", block[2])
]
SHOWN = ["red", "green", "blue", "yellow"]
SPLITS = (
    "train.jsonl val.jsonl test.jsonl charades_sta_train.txt charades_sta_test.txt tacos/train.json "
    "tacos/val.json tacos/test.json activitynet/train.json activitynet/val_1.json activitynet/val_2.json"
)


def commands(block):
    """The arguments of each `openvmr` command, also of one that torchrun starts."""
    lines = re.findall(r"^(?:\$ |torchrun .* -m )?openvmr (.*)", block.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def files(colours, colour_video, monkeypatch, tmp_path):
    """Layouts are told from the contents, so one file of JSON Lines stands for every dataset's split."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("my_network", None)
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    monkeypatch.setitem(encoder._registered, "google/siglip-base-patch16-224", colours)
    for defaults in (
        *(network.defaults for network in [openvmr.Network, *recipes.NETWORKS.values()]),
        action_recipes._SCHEDULE,
    ):
        monkeypatch.setitem(defaults, "epochs", 1)

    rows, records, database = ["video,start,end,sentence,label"], [], {}
    for index in range(8):
        colour, start = SHOWN[index % 4], 4 + 2 * index
        colour_video(f"videos/{index}.mp4", 30, {colour: [(start, start + 8)]}, rate=1)
        rows.append(f"{index}.mp4,{start},{start + 8},something {colour},{colour}")
        records.append({"vid": index, "query": f"something {colour}", "relevant_windows": [[start, start + 8]]})
        database[f"{index}.mp4"] = {"annotations": [{"label": colour, "segment": [start, start + 8]}]}
    texts = {"labels.csv": "\n".join(rows)} | dict.fromkeys(SPLITS.split(), "\n".join(map(json.dumps, records)))
    texts |= dict.fromkeys(["Charades_v1_train.csv", "Charades_v1_test.csv"], "id,length\n0.mp4,30")
    texts |= {"actions.json": json.dumps({"database": database}), "known.json": json.dumps(SHOWN[:3])}
    texts["glove.840B.300d.txt"] = "\n".join(f"{word} {index} 1 -1" for index, word in enumerate(SHOWN))
    texts["my_network.py"] = next(code for _, code in (one.values for one in BLOCKS) if code.startswith("# my_network"))
    for name, text in texts.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)

    for name in ("footage", "new-videos"):
        shutil.copytree("videos", name)
    for name in ("sample.mp4", "street.mp4", "new.mp4"):
        shutil.copy("videos/0.mp4", name)
    for name in ("i3d", "charades_i3d", "tacos_i3d.hdf5", "activitynet_c3d.hdf5"):
        Path(name).mkdir()
        for index in range(8):
            np.save(f"{name}/{index}.npy", np.random.default_rng(index).normal(size=(15, 8)))
        Path(name, "store.json").write_text('{"stride": 2}')


@pytest.mark.parametrize(("language", "block"), BLOCKS)
def test_example(language, block, files, command):
    if re.search(r"i3d|c3d|Windows", block):
        with skipped_without_the_hub():
            load_sentence_encoder(recipes.ModelSettings.text_encoder)
    if "store" in block and "extract" not in block:
        openvmr.extract("videos", "store")
    if "--model model" in block and "--out model" not in block:
        openvmr.train("labels.csv", "store", "model")

    if language == "python":
        exec(block, {})
    for arguments in commands(block):
        if arguments[0] == "calibrate":  # It takes minutes, and has its own test.
            build_parser().parse_args(arguments)
        else:
            status, _, errors = command(*arguments)
            absent = arguments[0] == "find" and "red" not in " ".join(arguments).split()  # It knows only colours.
            assert status == int(absent and "--like" not in arguments), errors


def test_the_readme_shows_what_find_prints(siglip, real_look, command, monkeypatch):
    def rough(text):
        """The second decimal depends on the CPU's precision."""
        text = re.sub(r"(\d+)%", lambda percent: f"{int(percent[1]) / 100:.2f}", text)
        return re.sub(r"[01]\.\d\d", lambda number: f"{float(number[0]):.1f}", text.strip())

    monkeypatch.chdir(SAMPLE.parent)
    shown = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    examples = [example.partition("\n") for example in shown.split("$ ")[1:]]
    assert [rough(command(*commands(typed)[0])[1]) for typed, _, _ in examples] == [rough(e[2]) for e in examples]
    assert len(examples) == 2
