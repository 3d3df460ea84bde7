"""The plain PyAV and transformers script that speed.py compares with.

python plain.py index OUT VIDEO... [--bfloat16]
python plain.py find OUT/VIDEO.npy SENTENCE
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoProcessor

NAME = "google/siglip2-base-patch16-224"


class Plain:
    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.model = AutoModel.from_pretrained(NAME, dtype=dtype, local_files_only=True)
        self.processor = AutoProcessor.from_pretrained(NAME, local_files_only=True)

    @torch.inference_mode()
    def index(self, video: str) -> np.ndarray:
        import av

        pictures, rows = [], []
        with av.open(video) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            for frame in container.decode(video=0):
                if frame.time >= 2 * len(pictures) + 1:
                    pictures.append(self.processor.image_processor(frame.to_image(), return_tensors="pt").pixel_values)
        for batch in torch.cat(pictures).split(8):
            rows.append(self.model.get_image_features(batch.to(self.model.dtype)).pooler_output.float())
        return torch.nn.functional.normalize(torch.cat(rows)).numpy()

    @torch.inference_mode()
    def find(self, rows: np.ndarray, sentence: str) -> int:
        """The second of the best frame."""
        tokens = self.processor.tokenizer([sentence.lower()], padding="max_length", max_length=64, return_tensors="pt")
        query = self.model.get_text_features(**tokens).pooler_output[0].float()
        return 2 * int((torch.from_numpy(rows) @ query).argmax()) + 1


if __name__ == "__main__":
    command, place, *rest = (argument for argument in sys.argv[1:] if argument != "--bfloat16")
    plain = Plain(torch.bfloat16 if "--bfloat16" in sys.argv else torch.float32)
    if command == "find":
        print(plain.find(np.load(place), *rest))
    else:
        for video in rest:
            np.save(Path(place) / f"{Path(video).stem}.npy", plain.index(video))
