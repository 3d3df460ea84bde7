"""Our SmolVLM2 against transformers, on a small model with the real one's shape of parts and its tokenizer."""

import json
import shutil

import pytest
import torch

from openvmr.common.device import Runtime
from openvmr.encoders.smolvlm import SmolVlm


@pytest.fixture
def small(real_look, tmp_path):
    from transformers import AutoConfig, AutoModelForImageTextToText

    config = json.loads((real_look / "config.json").read_text())
    config["text_config"] |= {"hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 3}
    config["text_config"] |= {"num_attention_heads": 6, "num_key_value_heads": 2}
    config["vision_config"] |= {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2}
    config["vision_config"] |= {"num_attention_heads": 2, "image_size": 128}
    torch.manual_seed(0)
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(tmp_path), dtype=torch.float32)
    for weight in model.requires_grad_(False).parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(real_look / "tokenizer.json", tmp_path)
    return model.eval()


def test_answers_equal_those_of_transformers(small, real_look, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(real_look)
    template = json.loads((real_look / "chat_template.json").read_text())["chat_template"]
    yes, no = tokenizer.convert_tokens_to_ids(["ĠYes", "ĠNo"])
    pictures = torch.randint(256, (2, 128, 128, 3), dtype=torch.uint8)
    questions = ["Is there a cat?", 'Does this image show "a café by the sea"? Answer yes or no.']

    def theirs(picture, question):
        turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        prompt = tokenizer.apply_chat_template(turn, chat_template=template, add_generation_prompt=True, tokenize=False)
        image = f"<fake_token_around_image><global-img>{'<image>' * 4}<fake_token_around_image>"
        ids = tokenizer(prompt.replace("<image>", image), return_tensors="pt").input_ids
        logits = small(ids, pixel_values=(picture / 127.5 - 1).permute(2, 0, 1)[None, None]).logits[0, -1]
        return logits[yes] - logits[no]

    ours = SmolVlm(tmp_path, Runtime(torch.device("cpu"), torch.float32))
    expected = torch.tensor([[theirs(picture, question) for question in questions] for picture in pictures])
    torch.testing.assert_close(ours.ask(ours.read(ours.see(pictures)), questions), expected, atol=2e-3, rtol=0)
    assert len(ours.tokenize("<end_of_utterance>")) > 1
