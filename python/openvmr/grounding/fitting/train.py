"""Train, calibrate and save a moment retrieval model."""

import dataclasses
import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from openvmr.common.device import choose_device
from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths
from openvmr.common.timeline import Timeline, describe_timing
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.datasets import load_splits, one_spelling
from openvmr.formats.stores.features import FeatureStore, TextStore, as_store
from openvmr.formats.stores.word_vectors import read_word_vectors
from openvmr.formats.text import numbered_lines, read_json, read_text
from openvmr.grounding.fitting import examples, pieces
from openvmr.grounding.fitting.examples import Split
from openvmr.grounding.fitting.familiarity import count_token_pairs, fit_familiarity
from openvmr.grounding.fitting.presence import ENOUGH, calibrate_presence
from openvmr.grounding.fitting.task import GroundingTask
from openvmr.grounding.model import TrainedModel
from openvmr.grounding.networks.base import ModelSettings, ModelSpec, Network
from openvmr.grounding.networks.default import AS_PUBLISHED
from openvmr.grounding.queries import Example
from openvmr.grounding.recipes import FAMILY, FORMER, NETWORKS, fixed_settings, make_recipe, starts_untrained
from openvmr.grounding.text import TextSource, split_words
from openvmr.grounding.videos import Clips, clip_cache
from openvmr.training.batches import VideoCache
from openvmr.training.loop import fit, seeded
from openvmr.training.processes import on_first
from openvmr.training.runs import RUN_FILE, OnEpoch, data_digest, open_run

logger = logging.getLogger(__name__)

_USUAL_ROWS = (16, 64)  # Without a `rows` setting, videos are resampled to their median length, within these.
_MOMENT_ROWS, _MOST_ROWS = 4, 255  # Or to more, so that the median moment has the first; past the second, not at all.


def train(
    train: Paths,
    features: Paths | FeatureStore,
    out: str | Path,
    *,
    val: Paths | None = None,
    recipe: str = "default",
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    durations: Paths | None = None,
    text_features: str | Path | None = None,
    word_vectors: str | Path | None = None,
    unfamiliar: str | Path | None = None,
    init: str | Path | None = None,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Train a model into the new folder `out`, and return the report that is saved with it.

    Args:
        train, val: annotation files of any layout. Without `val`, some videos are held out.
        features: the feature store, or several to join.
        recipe, preset, settings: a network's name; `charades`, `tacos` or `activitynet`; and changes to them.
        durations: files of video durations, for annotations and stores without them.
        text_features: a store of token features by qid, in place of a text encoder.
        word_vectors: a file in GloVe's text format, for the word GRU.
        unfamiliar: a text file of sentences to reject, one a line, for refining the boundary.
        init: a trained model to fine-tune.
        resume: go on with the run in `out`, also a finished one if `settings` give it more epochs.
        on_epoch: is called with each epoch's figures, as a dict with its `stage` and `epoch`.
    """
    store = as_store(features)
    start = TrainedModel.load(init) if init else None
    changes = {**(settings or {}), **({} if seed is None else {"seed": seed})}
    asked = FORMER if recipe == "default" and resume and not start and _began_as_former(Path(out)) else recipe
    name, chosen = _choose_recipe(asked, preset, changes, start, paired=bool(store.info.encoder) and not text_features)
    zero_shot, studies = starts_untrained(name, chosen), NETWORKS[name].studies
    if word_vectors and (text_features or start or not getattr(chosen, "word_gru", NETWORKS[name].reads_words)):
        raise OpenVMRError("`word_vectors` needs the recipe paper, and no `text_features` or `init`.")
    outside = [line for _, line in numbered_lines(read_text(unfamiliar))] if unfamiliar else []
    if unfamiliar and (text_features or not outside):
        raise OpenVMRError(f"{unfamiliar} must hold sentences, and cannot be used with `text_features`.")

    with open_run(out, choose_device(device), resume=resume, on_epoch=on_epoch) as run, seeded(chosen.seed):
        if start:
            start.check_store(store)
        width = start.spec.feature_width if start else None
        splits, timelines, _ = load_splits([train, val] if val else [train], store, durations, width)
        spelt = one_spelling(timelines, store)
        splits = [[dataclasses.replace(row, vid=spelt[row.vid]) for row in rows] for rows in splits]
        train_rows, val_rows = _labelled(splits, timelines, chosen.seed, wrong=studies)
        text_store = TextStore(text_features) if text_features else None
        resampled = start.spec.rows if start else 0 if zero_shot else chosen.rows or _USUAL_ROWS[1]
        resampled *= not studies  # Such a network reads long videos in its own way.
        if resampled and (seconds := pieces.piece_seconds(train_rows, timelines, resampled)):
            seconds = start.spec.longest if start else seconds  # A fine-tuned model searches as the first did.
            (train_rows, val_rows), store, timelines = pieces.in_pieces(
                [train_rows, val_rows], store, timelines, seconds
            )
        if start:
            source = start.text_source(text_store)
        elif zero_shot:
            logger.info("Starting from the untrained search with %s (paired=false not to).", store.info.encoder)
            source = TextSource("paired", store.info.encoder or "")
        else:
            source = _text_source(chosen, text_store, word_vectors, splits)
        texts = source.of_rows(train_rows + val_rows, start.spec.text_width if start else None)
        learning, held_out = Split(train_rows, texts[: len(train_rows)]), Split(val_rows, texts[len(train_rows) :])
        known = learning.positives()
        spec = start.spec if start else _measure(chosen, store, timelines, known, source, follows_labels=studies)
        spec = dataclasses.replace(spec, token_pairs=count_token_pairs(known.texts, chosen))
        model = TrainedModel(name, chosen, spec)
        network, clips = model.network, clip_cache(store, timelines, spec.rows)
        network.load(Path(init) if init else None, bool(start and start.network.inherits_presence))
        if source.table is not None:
            model.word_table.copy_(source.table)
        if start:  # Fine-tuning keeps the network. What is familiar is always learnt from the sentences at hand.
            network.load_state_dict(start.network.state_dict())
        sentences, checked = [row.query for row in known.rows], held_out.positives().texts
        few = studies and len(checked) < ENOUGH
        if few and not val:
            learning, held_out = Split(train_rows + val_rows, texts), Split([], [])
        parts = _examples(network, learning, held_out, timelines, clips)
        task = GroundingTask(network, run.device, clips, *parts, chooses=not few)
        if not start:
            vids = list(dict.fromkeys(example.vid for example in task.train))
            network.begin(task.train, [vids[index] for index in torch.randperm(len(vids)).tolist()], clips)
        data = data_digest([*train_rows, None, *val_rows, timelines, spec, outside, bool(start)])
        run.declare({**dataclasses.asdict(chosen), "data": data, "network": None if name in FAMILY else name})

        fit_familiarity(model.familiarity, sentences, known.texts, checked, source, chosen, run, outside)
        margin = (0.0 if studies else _clear_gain(len(checked))) if (zero_shot or start) and not few else None
        kept = fit(model.to(run.device).network, task, chosen, run, "grounding", start_margin=margin)

        def finish() -> dict[str, Any]:
            if few:  # Its training examples were read as if their videos were new, so they can stand in.
                task.held_out = [*task.held_out, *(example for example in task.train if example.wrong is None)]
            examined, _, evidence = task.examine(model.network)
            origin = "the model that was fine-tuned" if start else "the untrained search"
            report = {
                "recipe": recipe,
                "seed": chosen.seed,
                "text": _describe_text(model, word_vectors),
                "rows": describe_timing(spec.stride, spec.window),
                "sentences": {"train": len(train_rows), "validation": len(val_rows)},
                "kept": f"epoch {kept['epoch']}" if kept["epoch"] else f"{origin}, which training did not clearly beat",
                "validation": {name[4:]: value for name, value in kept.items() if name.startswith("val_")},
                "presence": calibrate_presence(model, examined, evidence, held_out=not few),
            }
            model.save(out, report)
            return report

        return on_first(finish)


def _began_as_former(out: Path) -> bool:
    """Runs of the networks that the default recipe once trained record no network."""
    return (out / RUN_FILE).is_file() and read_json(out / RUN_FILE).get("network") is None


def _examples(
    network: Network, learning: Split, held_out: Split, timelines: Mapping[str, Timeline], clips: VideoCache[Clips]
) -> tuple[list[Example], list[Example]]:
    """Those to train on and those to hold out, with drawn negatives, as the network reads them."""
    recipe, rows = network.settings, network.spec.rows
    drawing = recipe.drawn_negatives, getattr(recipe, "hard_negatives", 0.0)
    train = examples.with_negatives(
        examples.make_examples(learning, timelines, rows), learning, Split([], []), *drawing
    )
    held = examples.make_examples(held_out, timelines, rows)
    held = held and examples.with_negatives(held, held_out, learning, 1.0)
    if network.studies:
        return network.study(train, held, clips)
    return examples.with_priors(train, clips, network), examples.with_priors(held, clips, network)


def _choose_recipe(
    name: str, preset: str | None, changes: dict[str, Any], start: TrainedModel | None, *, paired: bool
) -> tuple[str, ModelSettings]:
    if start is None:
        return make_recipe(name, preset, changes, paired=paired)
    name = "default" if name == FORMER else name
    fixed = (AS_PUBLISHED if start.name == "paper" else {}) | fixed_settings(start.network)
    if not {name, start.name} <= FAMILY.keys():
        if name not in ("default", start.name) and (name, start.name) != ("paper", "anchored"):
            raise OpenVMRError(f"The model given as `init` has the network {start.name}, not {name}.")
        name = start.name
    network, recipe = make_recipe(name, preset, fixed | changes, paired=start.spec.text == "paired", saved=True)
    now = (AS_PUBLISHED if network == "paper" else {}) | dataclasses.asdict(recipe)
    if changed := [key for key, value in fixed.items() if now[key] != value]:
        raise OpenVMRError(f"With `init` the model's own settings hold, so {', '.join(changed)} cannot be changed.")
    return network, recipe


def _labelled(
    splits: Sequence[list[Annotation]], timelines: Mapping[str, Timeline], seed: int, *, wrong: bool
) -> tuple[list[Annotation], list[Annotation]]:
    rows = examples.usable_rows(splits[0], timelines, "training", wrong=wrong)
    if len(splits) == 1:
        return examples.split_off(rows, seed)
    held_out = examples.usable_rows(splits[1], timelines, "validation", wrong=False)
    if shared := {row.vid for row in rows} & {row.vid for row in held_out}:
        logger.warning("%d validation videos are also trained on: the probability will be overconfident.", len(shared))
    return rows, held_out


def _text_source(
    recipe: ModelSettings, text_store: TextStore | None, word_vectors: str | Path | None, splits: list[list[Annotation]]
) -> TextSource:
    if text_store:
        return TextSource("features", "", text_store)
    if not word_vectors:
        return TextSource("sentence", recipe.text_encoder)
    wanted = {word for rows in splits for row in rows for word in split_words(row.query)}
    vocabulary, table = read_word_vectors(word_vectors, wanted)
    return TextSource("sentence", recipe.text_encoder, None, vocabulary, torch.from_numpy(table).half())


def _measure(
    recipe: ModelSettings,
    store: FeatureStore,
    timelines: dict[str, Timeline],
    split: Split,
    source: TextSource,
    *,
    follows_labels: bool,
) -> ModelSpec:
    """Decide what the data decides."""
    usual = statistics.median_low(timelines[row.vid].rows for row in split.rows)
    rows = 0 if source.kind == "paired" else recipe.rows or min(max(usual, _USUAL_ROWS[0]), _USUAL_ROWS[1])
    if follows_labels and rows and not recipe.rows:
        share = statistics.median(
            float(examples.label_rows(row, timelines[row.vid], 1).diff()[0]) for row in split.rows
        )
        rows = max(rows, min(round(_MOMENT_ROWS / share), usual))
        rows = rows if rows <= _MOST_ROWS else 0
    labels = [examples.label_rows(row, timelines[row.vid], rows) for row in split.rows]
    text = split.texts[0]
    return ModelSpec(
        feature_width=store[split.rows[0].vid].shape[1],
        text=source.kind,
        text_width=len(text.vector),
        word_width=text.words().shape[1] if text.words else 0,
        rows=rows,
        lengths=examples.proposal_lengths(labels, recipe.proposals_per_row, rows),
        stride=store.info.stride,
        window=store.info.window,
        encoder=store.info.encoder,
        joined=tuple(store.info.joined),
        longest=max(timeline.duration for timeline in timelines.values()),
        vocabulary=tuple(source.vocabulary),
    )


def _clear_gain(count: int) -> float:
    """The points by which training must beat weights that are already useful, over `count` held-out sentences.

    That is one sentence, plus the standard error of a change that alters one answer in a hundred.
    """
    return 100 / count + 10 / math.sqrt(count)


def _describe_text(model: TrainedModel, word_vectors: str | Path | None) -> str:
    if model.spec.text != "sentence":
        return "precomputed features" if model.spec.text == "features" else f"the text tower of {model.spec.encoder}"
    if not model.network.reads_words:
        return model.settings.text_encoder
    words = Path(word_vectors or "the first model's file").name if model.spec.vocabulary else "its embedding table"
    return f"{model.settings.text_encoder}, with word vectors from {words}"
