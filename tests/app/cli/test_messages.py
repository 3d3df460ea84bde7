"""The library names its parameters, and the command line shows them as its options."""

import ast
import re
from pathlib import Path

import pytest

import openvmr
from openvmr.cli import main
from openvmr.common.errors import OpenVMRError

PACKAGE = Path(openvmr.__file__).parent


def test_no_message_of_the_library_names_an_option():
    found = []
    for file in PACKAGE.rglob("*.py"):
        if not file.relative_to(PACKAGE).is_relative_to("cli"):
            nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = [node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
            found += [f"{file}:{text.lineno}" for text in texts if re.search(r"(^|\s)--[a-z]", str(text.value))]
    assert not found


def test_an_error_names_the_parameter_or_the_option(capsys):
    with pytest.raises(OpenVMRError, match="Give either videos or `features`"):
        openvmr.predict_actions("model")
    assert main(["actions", "predict", "--model", "model"]) == 2
    assert capsys.readouterr().err == "openvmr: Give either videos or --features.\n"


def test_a_warning_names_the_options_and_leaves_other_names(tmp_path, capsys):
    (tmp_path / "labels.txt").write_text("door 1 2##a door opens\n")
    (tmp_path / "`top`.jsonl").write_text('{"qid": 0, "pred_relevant_windows": [[1, 2, 0.9]]}\n')
    files = ["--annotations", str(tmp_path / "labels.txt"), "--predictions", str(tmp_path / "`top`.jsonl")]
    assert main(["evaluate", *files]) == 0
    printed = capsys.readouterr().err
    assert "Pass --durations or --features." in printed
    assert "`top`.jsonl" in printed
