#!/usr/bin/env python3
"""Fuse the attention of each model at opset 23, judge the result, and time it.

"Wanted" counts the Attention and RotaryEmbedding nodes of the model's `_23` export, or else its
layers. The verdicts are on the stored inputs, on those with an empty cache, and on those with the
first sequence padded on the left. The times compare the default pipeline without and with
`fuse-attention` under ONNX Runtime, as run_time.py does. Exits 1 if a node is missing or a result
is wrong.
"""

import shutil
import sys
from collections import Counter
from pathlib import Path

import onnx

import corpus
import judge
import run_time


def operators(model: Path) -> Counter[str]:
    graph = onnx.load(model, load_external_data=False).graph
    return Counter(node.op_type for node in judge.nodes(graph))


def wanted_nodes(model: Path) -> tuple[int, int]:
    export = model.with_name(model.stem.rpartition("_")[0] + "_23.onnx")
    if not export.exists():
        return operators(model)["Softmax"], 0
    counts = operators(export)
    return counts["Attention"], counts["RotaryEmbedding"]


def mask_name(feed: judge.Feed) -> str | None:
    return next((name for name in feed if name.endswith("mask")), None)


def with_empty_cache(feed: judge.Feed) -> judge.Feed | None:
    cache = {name: value[:, :, :0] for name, value in feed.items() if name.startswith("past")}
    if not cache or not (mask := mask_name(feed)):
        return None
    return {**feed, **cache, mask: feed[mask][:, feed[next(iter(cache))].shape[2] :]}


def padded_on_the_left(feed: judge.Feed) -> judge.Feed | None:
    if not (name := mask_name(feed)):
        return None
    mask = feed[name].copy()
    mask[0, :-1], mask[0, -1] = 0, 1
    return {**feed, name: mask}


def verdicts(original: Path, fused: Path) -> list[str]:
    run = judge.session(original).run
    stored = [feed for feed in judge.stored_feeds(original) if not judge.failure(run, None, feed)]
    empty = [changed for feed in stored if (changed := with_empty_cache(feed))]
    padded = [changed for feed in stored + empty if (changed := padded_on_the_left(feed))]
    half = any(t.data_type == t.FLOAT16 for t in onnx.load(original).graph.initializer)
    tolerance = judge.FLOAT16_TOLERANCE if half else judge.TOLERANCE
    return [judge.verdict(original, fused)] + [
        judge.verdict(original, fused, feeds, tolerance) if feeds else "-"
        for feeds in (empty, padded)
    ]


def main() -> int:
    parser = corpus.argument_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="to time each model; 0 for not")
    arguments = parser.parse_args()
    corpus.print_header(
        *("Model", "Attention + Rotary", "Wanted", "Operators", "Stored", "Empty cache", "Padded"),
        *("ms before", "Change", "Noise"),
    )
    failed = False
    for model, fused in corpus.models(arguments):
        attentions, rotations = wanted_nodes(model)
        if not attentions:
            continue
        plain = fused.with_name("plain.onnx")
        corpus.optimize(arguments.tenon, model, plain, "--opset", "23", "--skip", "fuse-attention")
        passes = "default,fuse-attention,default"
        corpus.optimize(arguments.tenon, model, fused, "--opset", "23", "--passes", passes)
        made = operators(fused)
        words = verdicts(model, fused)
        times = ["-"] * 3
        # The runtime's optimizer cannot load some of the originals.
        if arguments.seconds and not judge.failure(judge.session, plain, True):
            first_feed = model.with_name(model.name.split(".")[0] + ".0.npz")
            shutil.copy(first_feed, plain.with_suffix(".0.npz"))
            base, change, noise = run_time.measure(plain, fused, True, arguments.seconds)
            times = [f"{base * 1e3:.2f}", f"{change:+.1%}", f"{noise:.1%}"]
        corpus.print_row(
            model.stem,
            f"{made['Attention']} + {made['RotaryEmbedding']}",
            f"{attentions} + {rotations}",
            f"{judge.count_operators(plain)} -> {judge.count_operators(fused)}",
            *words,
            *times,
        )
        failed |= made["Attention"] < attentions or made["RotaryEmbedding"] < rotations
        failed |= not set(words) <= {"ok", "-"}
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
