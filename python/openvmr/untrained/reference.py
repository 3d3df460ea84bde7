"""Ordinary sentences, model-written. How well a frame fits them is what a query's match is measured from."""

import contextlib
import hashlib

from torch import Tensor

from openvmr.common.cache import private_folder
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import PairedEncoder
from openvmr.formats.checkpoints import read_tensors, write_tensors

_SENTENCES = """
a person walks across a room, someone is sitting down, a man talks to the camera, a woman holds something in her hand,
people stand in a group, a child plays outside, a person picks something up, two people have a conversation, a person
works at a table, someone runs, a person looks at something, a person is smiling, a person moves an object, a crowd
watches a performance, a man repairs a machine, a woman prepares food, a person carries a box, somebody waves, a person
cleans, a person waits in a hallway, a girl sings a song, a boy rides a bicycle, a team plays a match, people dance at a
party, a person uses a device, a teacher explains something, a person lies down, a worker wears a helmet, a close-up of
a face, a close-up of hands, a family at home, a person in a shop, a dog runs on the grass, a bird sits on a branch,
animals on a farm, fish swim under water, a car drives down a road, traffic in a city, a train arrives at a station, a
plane in the sky, a boat on the water, a street at night, a building seen from outside, the inside of a house, an
office, a factory floor, a garden with flowers, mountains and a forest, waves on a beach, rain falls, a fire burns, a
plate of food, objects on a shelf, a product on display, a cartoon, a video game, a news broadcast, a slide with text, a
chart on a screen, a logo, a view from above, a security camera view, a dark blurry picture, a colourful pattern
"""
SENTENCES = " ".join(_SENTENCES.split()).split(", ")


def reference_sentences(encoder: PairedEncoder) -> Tensor:
    """(N, D) their embeddings. They take a second or so, and are kept in the cache folder if it can be written."""
    key = hashlib.sha256(ascii([encoder.name, encoder.revision, SENTENCES]).encode()).hexdigest()[:16]
    file = private_folder("references") / f"{key}.safetensors"
    with contextlib.suppress(OSError, OpenVMRError, KeyError):
        return read_tensors(file)[0]["sentences"]
    sentences = encoder.embed_sentences(SENTENCES)
    with contextlib.suppress(OSError):
        write_tensors(file, {"sentences": sentences})
    return sentences
