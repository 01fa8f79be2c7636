"""Makes one vector of a text's token vectors, as the model's sentence-transformers files say."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from transformers.modeling_utils import load_state_dict

from slipway.runtime import LoadError
from slipway.runtime.loading import find_file
from slipway.runtime.options import ModelServerOptions

MODULES_FILE = "modules.json"

_Settings = TypeVar("_Settings")
# From the vectors of a batch's tokens, and a weight of 1 for each token or 0 for padding at a text's end.
_Pool = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _mean(vectors: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (vectors * weights).sum(1) / weights.sum(1)


def _last(vectors: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return vectors.take_along_dim(weights.sum(1, keepdim=True).long() - 1, 1)[:, 0]


# Each mode, with the flag by which older files turn it on. Several are joined in this order.
_MODES: dict[str, tuple[str, _Pool]] = {
    "cls": ("cls_token", lambda vectors, _: vectors[:, 0]),
    "max": ("max_tokens", lambda vectors, weights: vectors.masked_fill(weights == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", _mean),
    "mean_sqrt_len_tokens": (
        "mean_sqrt_len_tokens",
        lambda vectors, weights: _mean(vectors, weights) * weights.sum(1).sqrt(),
    ),
    "weightedmean": (
        "weightedmean_tokens",
        lambda vectors, weights: _mean(vectors, weights.cumsum(1) * weights),
    ),
    "lasttoken": ("lasttoken", _last),
}


class _Module(msgspec.Struct):
    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        """The class's name, which has moved between packages. A model's own class keeps its whole name."""
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type


class _DenseSettings(msgspec.Struct, forbid_unknown_fields=True):
    in_features: int
    out_features: int
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"
    use_residual: bool = False
    module_input_name: str = "sentence_embedding"
    module_output_name: str | None = None


class _Dense(torch.nn.Module):  # type: ignore[misc]
    """Its layers have the names under which their weights are saved."""

    def __init__(self, settings: _DenseSettings) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(settings.in_features, settings.out_features, settings.bias)
        name = settings.activation_function
        if not name.startswith("torch.nn."):
            raise LoadError(f"the model's activation function {name} is not one of PyTorch's")
        self.activation_function = getattr(torch.nn, name.rpartition(".")[2])()
        self.residual = None
        if settings.use_residual and settings.in_features == settings.out_features:
            self.residual = torch.nn.Identity()
        elif settings.use_residual:
            self.residual = torch.nn.Linear(settings.in_features, settings.out_features, bias=False)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        result = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=-1)


class Pooler:
    """The steps that follow the network. A model that lists none gets `default_mode` alone."""

    def __init__(self, options: ModelServerOptions, default_mode: str) -> None:
        self.modes = [default_mode]
        self.includes_prompt = True
        self.layers = torch.nn.Sequential()
        modules = read_settings(options, list[_Module], MODULES_FILE)
        if modules is None:
            return
        kinds = [module.kind for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
            raise LoadError(
                f"{options.model} is made of {', '.join(kinds)}; this server runs only a Transformer and a"
                " Pooling module, followed by Dense and Normalize modules"
            )
        self._read_pooling(_required(options, dict[str, Any], modules[1]))
        for module in modules[2:]:
            self.layers.append(_load_dense(options, module) if module.kind == "Dense" else _Normalize())
        self.layers.eval()

    @property
    def normalizes(self) -> bool:
        return len(self.layers) > 0 and isinstance(self.layers[-1], _Normalize)

    def __call__(self, vectors: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        # Sums overflow in 16 bits.
        vectors = vectors.float()
        weights = mask[..., None].float()
        return self.layers(torch.cat([_MODES[mode][1](vectors, weights) for mode in self.modes], dim=-1))

    def _read_pooling(self, settings: dict[str, Any]) -> None:
        flagged = [mode for mode, (flag, _) in _MODES.items() if settings.get(f"pooling_mode_{flag}")]
        modes = settings.get("pooling_mode") or flagged or "mean"
        self.modes = [modes] if isinstance(modes, str) else modes
        self.includes_prompt = settings.get("include_prompt", True)
        if unknown := set(self.modes) - _MODES.keys():
            raise LoadError(f"the model's pooling mode {min(unknown)} is not one of {', '.join(_MODES)}")


def read_settings(options: ModelServerOptions, kind: type[_Settings], *path: str) -> _Settings | None:
    """One of the model's JSON files, or None if it has no such file."""
    file = find_file(options, *path)
    if file is None:
        return None
    try:
        return msgspec.json.decode(Path(file).read_text("utf-8-sig"), type=kind)
    except msgspec.DecodeError as error:
        raise LoadError(f"cannot read {file}: {error}") from None


def _required(options: ModelServerOptions, kind: type[_Settings], module: _Module) -> _Settings:
    settings = read_settings(options, kind, module.path, "config.json")
    if settings is None:
        raise LoadError(f"{options.model} lacks {module.path}/config.json: copy the model's subfolders too")
    return settings


def _load_dense(options: ModelServerOptions, module: _Module) -> _Dense:
    settings = _required(options, _DenseSettings, module)
    if {settings.module_input_name, settings.module_output_name} - {"sentence_embedding", None}:
        raise LoadError(f"{module.path} does not work on the text's vector, which this server needs")
    files = (find_file(options, module.path, name) for name in ("model.safetensors", "pytorch_model.bin"))
    weights = next(filter(None, files), None)
    if weights is None:
        raise LoadError(f"{options.model} lacks the weights of {module.path}")
    dense = _Dense(settings)
    dense.load_state_dict(load_state_dict(weights))
    return dense
