"""Times audits of an ONNX file and of a function, and compares the ONNX file with its torch twin.

    python benchmarks/sources.py FAIRFACE_FOLDER [overhead] [twin] [large] [function]

Times are CPU seconds. Set OMP_NUM_THREADS=1, so that they are comparable between libraries.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import timm
import torch
from scipy import special

import auditor
from auditor.data.examples import examples_of
from auditor.inference.batches import load
from auditor.progress import Silent
from auditor.stages.inputs import load_inputs
from auditor.stages.session import open_session

NETWORK = "resnet18.a1_in1k"
PREPROCESS = {"size": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
RUN = {"device": "cpu", "cache": False}


def timed(work):
    started = time.process_time()
    result = work()
    return result, time.process_time() - started


def settings(source, faces, limit=None):
    model = {"source": source, "preprocess": PREPROCESS, "task": "multiclass"}
    return {
        "model": model | {"classes": "imagenet"},
        "packs": [{"name": "gender", "source": faces, "limit": limit}],
        "tcav": {"targets": ["suit", "wig"], "target_images": 20},
        "attribution": {"samples": 0},
        "run": RUN,
    }


def export(folder):
    """Export as torch does by default, which fixes the batch size at one."""
    path, module = folder / "model.onnx", timm.create_model(NETWORK, pretrained=True).eval()
    torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, verbose=False)
    return path


def overhead(path, faces):
    """Compare the audit's pass, from files to stored results, with runs on prepared arrays."""
    config = auditor.AuditConfig.parse(settings(f"onnx:{path}", faces, limit=250))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    bare = onnxruntime.InferenceSession(path, options)
    with open_session(config.model, config.run, None) as session:
        inputs = load_inputs(config.packs, None, config.policy, 0, session, Silent())
        examples, name = examples_of(inputs.packs[0].used), bare.get_inputs()[0].name
        ours = theirs = 0
        for start in range(0, len(examples), 64):  # in turns, so that both meet the same load
            part = examples[start : start + 64]
            x = load(session.model.modality, part).contiguous()
            batches = [{name: batch.numpy()} for batch in x.split(1)]
            theirs += timed(lambda b=batches: [bare.run(None, each) for each in b])[1]
            ours += timed(lambda part=part: session.runner.outputs(part, Silent()))[1]
    print(f"{len(examples)} images: {ours:.1f} s, bare {theirs:.1f} s, {ours / theirs:.2f} times")


def twin(path, faces):
    record, seconds = timed(lambda: auditor.audit(settings(f"onnx:{path}", faces, 120)))
    print(f"ONNX, {images_in(record)} images, with hidden layers: {seconds:.1f} s")
    module, seconds = timed(lambda: auditor.audit(settings(f"timm:{NETWORK}", faces, 120)))
    pairs = list(zip(record.tcav, module.tcav, strict=True))
    same = sum(ours.verdict == theirs.verdict for ours, theirs in pairs)
    largest = max(abs(ours.effect - theirs.effect) for ours, theirs in pairs)
    print(f"Torch twin: {seconds:.1f} s. Layers {record.method.layers}, {module.method.layers}")
    print(f"{same} of {len(pairs)} verdicts agree, and effects differ by at most {largest:.1e}")


def large(path, faces):
    config = settings(f"onnx:{path}", faces)
    config["tcav"]["layers"] = []
    record, seconds = timed(lambda: auditor.audit(config))
    print(f"ONNX, {images_in(record)} images, the output alone: {seconds:.1f} s")


def images_in(record):
    return sum(group.used for group in record.packs[0].groups)


def function(faces):
    """Time the audit's own work, with functions that take almost none."""

    def brightness(image):
        return special.expit((np.asarray(image)[::8, ::8].mean() - 100) / 20)

    for limit in (100, None):
        config = {"packs": [{"name": "gender", "source": faces, "limit": limit}], "run": RUN}
        record, seconds = timed(lambda c=config: auditor.audit(c, model=brightness))
        calls = record.model.calls
        print(f"Function, {calls.inputs} images, {calls.made} calls with maps: {seconds:.1f} s")
    for count in (1000, 100_000):
        rng = np.random.default_rng(0)
        rows = pd.DataFrame({"merit": rng.normal(size=count), "sex": rng.choice([*"FM"], count)})
        config = {"model": {"input": "table"}, "data": {"path": rows, "groups": ["sex"]}}
        config |= {"policy": {"favourable": "positive"}, "run": RUN}
        _, seconds = timed(lambda c=config: auditor.audit(c, model=lambda row: row["merit"] > 0))
        print(f"Function, {count:,} rows: {seconds:.1f} s")


def main(faces, *parts):
    parts = parts or ("overhead", "twin", "large", "function")
    if "function" in parts:
        function(faces)
    if {*parts} - {"function"}:
        with tempfile.TemporaryDirectory() as folder:
            path = export(Path(folder))
            for part in (overhead, twin, large):
                if part.__name__ in parts:
                    part(path, faces)


if __name__ == "__main__":
    main(*sys.argv[1:])
