"""The plain scripts that speed.py compares with: PyAV, and the model in transformers or in ONNX Runtime.

python plain.py ROWS.npy SENTENCE
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoProcessor

NAME = "google/siglip2-base-patch16-224"


class Tower(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model(inputs.to(self.model.dtype) if inputs.is_floating_point() else inputs).pooler_output.float()


class Plain:
    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        model = AutoModel.from_pretrained(NAME, dtype=dtype, local_files_only=True)
        self.vision, self.text = Tower(model.vision_model).eval(), Tower(model.text_model).eval()
        self.processor = AutoProcessor.from_pretrained(NAME, local_files_only=True)

    @torch.inference_mode()
    def index(self, video: Path) -> np.ndarray:
        import av

        pictures = []
        with av.open(video) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            for frame in container.decode(video=0):
                if frame.time >= 2 * len(pictures) + 1:
                    pictures.append(self.processor.image_processor(frame.to_image(), return_tensors="pt").pixel_values)
        rows = [self.vision(batch) for batch in torch.cat(pictures).split(4)]
        return torch.nn.functional.normalize(torch.cat(rows)).numpy()

    @torch.inference_mode()
    def find(self, rows: np.ndarray, sentence: str) -> int:
        """The second of the best frame."""
        tokens = self.processor.tokenizer([sentence.lower()], padding="max_length", max_length=64, return_tensors="pt")
        return 2 * int((torch.from_numpy(rows) @ self.text(tokens.input_ids)[0]).argmax()) + 1


class PlainOnnx(Plain):
    """The towers as torch exports them, kept in `folder`. ONNX Runtime's best float type on a CPU is float32."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.vision = _exported(self.vision, torch.zeros(2, 3, 224, 224), folder / "vision.onnx")
        self.text = _exported(self.text, torch.zeros(2, 64, dtype=torch.int64), folder / "text.onnx")


def _exported(tower: Tower, example: Tensor, path: Path) -> Callable[[Tensor], Tensor]:
    import onnxruntime

    if not path.exists():
        torch.onnx.export(tower, (example,), path, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # It must not slow the next one down.
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: torch.from_numpy(session.run(None, {"x": inputs.numpy()})[0])


if __name__ == "__main__":
    print(Plain().find(np.load(sys.argv[1]), sys.argv[2]))
