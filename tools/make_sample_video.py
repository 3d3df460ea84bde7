"""Make the sample video of `openvmr demo`: a slow zoom into each of six photographs that scikit-image ships.

pip install scikit-image && python tools/make_sample_video.py

The photographs are credited in python/openvmr/assets/CREDITS.md.
"""

from importlib.metadata import distribution
from pathlib import Path

import av
from PIL import Image, ImageOps

OUT = Path(__file__).resolve().parents[1] / "python" / "openvmr" / "assets" / "sample.mp4"
SCENES = ("astronaut.png", "coffee.png", "rocket.jpg", "chelsea.png", "camera.png", "hubble_deep_field.jpg")
WIDTH, HEIGHT, RATE, SECONDS, ZOOM = 480, 320, 12, 6, 0.12


def main() -> None:
    with av.open(OUT, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", RATE, {"crf": "28", "preset": "slow"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for name in SCENES:
            photo = Image.open(str(distribution("scikit-image").locate_file(f"skimage/data/{name}"))).convert("RGB")
            photo = ImageOps.fit(photo, (WIDTH, HEIGHT), centering=(0.5, 0.2))
            for step in range(RATE * SECONDS):
                inset = ZOOM / 2 * step / (RATE * SECONDS)
                box = (WIDTH * inset, HEIGHT * inset, WIDTH * (1 - inset), HEIGHT * (1 - inset))
                container.mux(stream.encode(av.VideoFrame.from_image(photo.resize((WIDTH, HEIGHT), box=box))))
        container.mux(stream.encode())


if __name__ == "__main__":
    main()
