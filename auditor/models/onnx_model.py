"""An ONNX file as a `Model`. onnxruntime gives every output, because it is what is served."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from auditor.config import ModelConfig, PreprocessConfig
from auditor.errors import InputError
from auditor.modalities.base import Keys
from auditor.modalities.image import Images
from auditor.modalities.preprocess import ESSENTIAL_KEYS, Preprocess, sides
from auditor.models import devices, identity, outputs
from auditor.models.base import DifferentiableModel, ForwardResult, LayersLostError, Model
from auditor.models.layers import OUTPUT, Layer
from auditor.models.onnx_conversion import convert
from auditor.models.onnx_graph import OnnxGraph
from auditor.models.onnx_head import OnnxHead, open_head
from auditor.models.onnx_session import OnnxSession
from auditor.models.preprocessing import choose_preprocess
from auditor.models.sources import LoadedModule
from auditor.models.torch_model import TorchModel
from auditor.models.training_settings import training_settings
from auditor.models.untrained import looks_untrained
from auditor.record import ModelSummary
from auditor.store.cache import fingerprint
from auditor.tasks import create_task

log = logging.getLogger("auditor")


@contextmanager
def open_onnx_model(
    path: Path, config: ModelConfig, device: torch.device, batch_size: int | None
) -> Iterator["OnnxModel"]:
    """Yield the model, with hidden layers if it has a conversion that agrees with onnxruntime."""
    graph = OnnxGraph(path)
    modality = Images(_preprocess(graph, config.preprocess))
    probe = modality.probe()
    _check_input(graph, probe)
    with devices.full_precision(device):
        session, head = open_head(graph, config, probe, device)
        if session.device.type == "cpu" and device.type == "cuda":
            log.warning("onnxruntime runs on the CPU. To use the GPU, install onnxruntime-gpu.")
        model = OnnxModel(graph, session, head, modality, config, batch_size)
        yield _with_layers(model, config, device, batch_size)


class OnnxModel(Model):
    """A graph whose output alone is audited."""

    modality: Images
    failures = OSError

    def __init__(
        self,
        graph: OnnxGraph,
        session: OnnxSession,
        head: OnnxHead,
        modality: Images,
        config: ModelConfig,
        batch_size: int | None,
    ) -> None:
        self.graph, self.session, self.head = graph, session, head
        self.modality, self.device = modality, session.device
        self.batch_size = batch_size or max(
            devices.BATCH_SIZES[self.device.type], session.batch_size or 1
        )
        classes = graph.classes or _classes_beside(graph.path)
        self.task = create_task(head.width, head.task, config.classes, classes, head.columns)
        self.task_guessed = head.task is None and self.task.width > 1
        if self.task_guessed:
            outputs.refuse_embedding(session.run(self.probe)[head.tensor].flatten(1))
        self.why_no_layers = "it was not converted"

    def predict(self, x: Tensor) -> Tensor:
        return self.head.logits(self.session.run(x)).to(self.device)

    def observe(self, x: Tensor) -> dict[str, Tensor]:
        tensors = self.session.run(x)
        return {
            "logits": self.head.logits(tensors).to(self.device),
            "pooled": self.head.pooled(tensors).to(self.device),
            "raw_input": self.modality.raw_features(x.to(self.device)),
        }

    @cached_property
    def widths(self) -> dict[str, int]:
        return {name: value.shape[1] for name, value in self.observe(self.probe[:1]).items()}

    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]:
        if names and set(names) != {OUTPUT}:
            raise InputError(
                f"The model's hidden layers cannot be audited, because {self.why_no_layers}. "
                "Remove tcav.layers."
            )
        return []

    @property
    def weights_sha256(self) -> str:
        return self.graph.sha256

    @cached_property
    def fingerprint(self) -> str:
        devices_used = [devices.device_name(d) for d in (self.device, self.session.device)]
        return fingerprint(
            self.weights_sha256,
            self.head,
            self.task.name,
            self.modality.fingerprint,
            identity.hash_tensor(self.probe),
            identity.auditor_code_hash(),
            (devices_used, onnxruntime.__version__, torch.__version__),
        )

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        access = (
            f"The model is an ONNX file, and onnxruntime {onnxruntime.__version__} gave every "
            f"output on which a finding rests. {self._describe_layers()}"
        )
        details = {"parameters": self.graph.parameters, "access": access}
        return super().summary(name, outputs_sha256).model_copy(update=details)

    def _describe_layers(self) -> str:
        return (
            f"The audit could not look inside the model, because {self.why_no_layers}. The "
            "output alone is audited, which is enough for every verdict."
        )


class ConvertedOnnxModel(OnnxModel, DifferentiableModel):
    """A graph with a torch conversion, which gives its hidden layers and gradients."""

    def __init__(self, served: OnnxModel, config: ModelConfig, conversion: TorchModel) -> None:
        parts = served.graph, served.session, served.head, served.modality
        super().__init__(*parts, config, conversion.batch_size)
        self._served, self._conversion, self.layers = served, conversion, conversion.layers
        self.device, self.probe = conversion.device, conversion.probe

    @property
    def looks_untrained(self) -> bool:
        operators = self._conversion.source.module.modules()
        return looks_untrained([m for m in operators if isinstance(m, nn.Linear | nn.Conv2d)])

    def predict(self, x: Tensor) -> Tensor:
        """Use the conversion only for a caller who wants gradients or has hooked a layer."""
        if x.requires_grad or any(layer.module._forward_hooks for layer in self.layers.values()):
            return self._conversion.predict(x)
        return super().predict(x)

    def choose_layers(self, names: Sequence[str] | None) -> list[Layer]:
        return self._conversion.choose_layers(names)

    def forward(self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()) -> ForwardResult:
        return replace(self.forward_with_features(x, at, classes), features={})

    def forward_with_features(
        self, x: Tensor, at: Sequence[Layer], classes: Sequence[int] = ()
    ) -> ForwardResult:
        features = self.observe(x)
        logits = features.pop("logits")
        if not at:
            return ForwardResult(logits, [], [[] for _ in classes], features)
        result = self._conversion.forward(x, at, classes)
        if not self.graph.agree(logits, result.logits):
            why = "its conversion to PyTorch disagrees with onnxruntime on some of the images"
            self._served.why_no_layers = why
            raise LayersLostError(why, self._served)
        return replace(result, logits=logits, features=features)

    def _describe_layers(self) -> str:
        return (
            "What the report says of its inner layers, and any map that needs gradients, comes "
            "from a conversion to PyTorch that was checked to give the same outputs."
        )


def _with_layers(
    model: OnnxModel, config: ModelConfig, device: torch.device, batch_size: int | None
) -> OnnxModel:
    """Return the model with a conversion, or else with the reason why it has none."""
    graph, head = model.graph, model.head
    detail = ""
    if graph.quantised:
        model.why_no_layers = "it is quantised, which leaves it with no gradients"
    elif head.scale != "logits":
        model.why_no_layers = "its raw scores could not be found in the file"
    else:
        x = torch.cat([model.probe, -model.probe.flip(1, 2)])
        if graph.input.dtype == torch.uint8:
            x = x.abs()
        try:
            module = convert(graph, head.tensor, model.probe.shape[1:]).eval()
            source = LoadedModule(module, model.modality.preprocess)
            # As a regression, so that the outputs are taken as they are.
            settings = ModelConfig(task="regression", columns=head.columns)
            conversion = TorchModel(source, settings, device, batch_size)
            conversion.task = model.task
            conversion.choose_layers(None)
            if graph.agree(model.predict(x).cpu(), conversion.predict(x).cpu()):
                return ConvertedOnnxModel(model, config, conversion)
            model.why_no_layers = "its conversion to PyTorch gave other outputs than the file does"
        except Exception as error:  # the converter can raise anything
            model.why_no_layers = "it could not be converted to PyTorch"
            detail = f" ({type(error).__name__}: {error})"
    log.warning(f"Only the model's output is audited, because {model.why_no_layers}{detail}.")
    return model


def _preprocess(graph: OnnxGraph, config: PreprocessConfig | None) -> Preprocess:
    """Complete the config's preprocessing from the graph, or from a processor's file beside it."""
    given = config.given if config else {}
    if "function" in given:
        return choose_preprocess(None, {}, config)
    known: Keys = {"size": graph.input.size} if graph.input.size else {}
    if graph.input.dtype == torch.uint8 and "mean" not in given:
        channels = graph.input.channels or 3
        known |= {"range": 255, "mean": [0] * channels, "std": [1] * channels}
    keys = known | given
    if keys.keys() >= {*ESSENTIAL_KEYS}:
        return choose_preprocess(None, {}, PreprocessConfig(**keys))
    if folder := _folder_with(graph.path, "preprocessor_config.json"):
        from auditor.models import huggingface

        return choose_preprocess(huggingface.processor(str(folder)), {}, config)
    missing = " and ".join(key for key in ESSENTIAL_KEYS if key not in keys)
    raise InputError(
        f"An ONNX file does not say how images are prepared. Give {missing} as the model is "
        "served, under [model.preprocess]; or name your own function there."
    )


def _check_input(graph: OnnxGraph, probe: Tensor) -> None:
    channels, *size = probe.shape[1:]
    if graph.input.size not in (None, sides(size)):
        raise InputError(
            f"The ONNX model takes images of size {list(graph.input.size or ())}, but the "
            f"preprocessing gives {size}. Correct size under [model.preprocess]."
        )
    if graph.input.channels not in (None, channels):
        raise InputError(
            f"The ONNX model takes {graph.input.channels} colour channels, but the preprocessing "
            f"gives {channels}. mean and std need one value for each."
        )
    if graph.input.dtype == torch.uint8 and (probe.min() < -0.5 or probe.max() < 100):
        raise InputError(
            "The ONNX model takes bytes, so it normalises its own input. Remove mean and std "
            "from [model.preprocess]."
        )


def _folder_with(path: Path, name: str) -> Path | None:
    """Find a file of a Hugging Face export: beside the graph, or above a folder called onnx."""
    folders = path.parents[:2] if path.parent.name == "onnx" else [path.parent]
    return next((folder for folder in folders if (folder / name).is_file()), None)


def _classes_beside(path: Path) -> list[str] | None:
    if not (folder := _folder_with(path, "config.json")):
        return None
    try:
        return training_settings(json.loads((folder / "config.json").read_bytes()))[0]
    except ValueError as error:
        raise InputError(f"{folder / 'config.json'} cannot be read: {error}") from None
