"""The time of a second look at a new frame and at one already seen, beside transformers in the CPU's best float type.

python -m benchmarks.search.second_look_speed
"""

import json
import time
from collections.abc import Callable

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer

from openvmr.common.defaults import LOOK_MODEL, SAMPLE
from openvmr.common.device import choose_runtime
from openvmr.encoders.hub import fetch_model
from openvmr.encoders.smolvlm import SmolVlm
from openvmr.search.second_look import QUESTIONS
from openvmr.video.sampling import Samples

ROUNDS = 3
IMAGE = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    folder, runtime = fetch_model(LOOK_MODEL), choose_runtime("cpu")
    ours, tokenizer = SmolVlm(folder, runtime), AutoTokenizer.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=runtime.dtype).eval()
    template = json.loads((folder / "chat_template.json").read_bytes())["chat_template"]
    picture = torch.from_numpy(next(iter(Samples(SAMPLE, 6.0, ours.frame_size, 3))))[None]
    pixels = (picture / 127.5 - 1).permute(0, 3, 1, 2)[None].to(runtime.dtype)
    questions = [question.format("a cat looks at the camera") for question in QUESTIONS]
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": questions[0]}]}]
    prompt = tokenizer.apply_chat_template(turn, chat_template=template, add_generation_prompt=True, tokenize=False)
    ids = tokenizer(prompt.replace("<image>", IMAGE), return_tensors="pt").input_ids
    seen = ours.read(ours.see(picture))
    jobs: dict[str, Callable[[], torch.Tensor]] = {
        "transformers, one wording": lambda: model(ids, pixel_values=pixels, logits_to_keep=1).logits[0, -1],
        "new frame, one wording": lambda: ours.ask(ours.read(ours.see(picture)), questions[:1]),
        "new frame, both wordings": lambda: ours.ask(ours.read(ours.see(picture)), questions),
        "seen frame, one wording": lambda: ours.ask(seen, questions[:1]),
        "seen frame, both wordings": lambda: ours.ask(seen, questions),
    }
    yes, no = jobs["transformers, one wording"]()[tokenizer.convert_tokens_to_ids(["ĠYes", "ĠNo"])]
    print(f"{runtime}, {torch.get_num_threads()} threads")
    print(f"The logit is {float(ours.ask(seen, questions[:1])):.2f}, and {float(yes - no):.2f} by transformers")
    seconds = np.median([[timed(job) for job in jobs.values()] for _ in range(ROUNDS)], 0)
    for name, own in zip(jobs, seconds, strict=True):
        print(f"{name}: {own:.3f} s, {seconds[0] / own:.1f}x")


if __name__ == "__main__":
    main()
