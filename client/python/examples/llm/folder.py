"""A model as transformers saves it."""

import json
import re
from pathlib import Path
from typing import Any

from kernelserve.checkpoints import Checkpoint

from .settings import Settings, read_json, refuse_unusual
from .source import Source

ROOTS = re.compile(r"^(model\.|backbone\.|language_model\.|transformer\.)+")
MIXTRAL_NAMES = {"block_sparse_moe": "mlp", "w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
# GPT-2's layers and gpt-oss's experts are saved [inputs, outputs].
TRANSPOSED = {"gpt2": r"\.c_\w+$", "gpt_oss": r"\.experts\.\w+$"}


class Folder(Source):
    def __init__(self, checkpoint: Checkpoint) -> None:
        path = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
        generation = read_json(path / "generation_config.json", path / "config.json")
        super().__init__(checkpoint, language_config(checkpoint.config), generation)
        self.path = path
        self.names: dict[str, str] = {}
        for tensor in checkpoint:
            for saved in (tensor, tensor.rpartition(".")[0], tensor.removesuffix("_blocks")):
                words = ROOTS.sub("", saved).split(".")
                name = ".".join(MIXTRAL_NAMES.get(word, word) for word in words)
                self.names[name.replace("_proj_bias", "_proj.bias")] = saved

    def saved_name(self, name: str) -> str | None:
        return self.names.get(name)

    def matrix(self, name: str) -> Any:
        matrix, pattern = super().matrix(name), TRANSPOSED.get(self.config["model_type"])
        if pattern and re.search(pattern, name) and not isinstance(matrix, dict):
            return matrix.swapaxes(-1, -2)
        return matrix

    def tokenizer(self) -> str:
        return read_tokenizer(self.path)

    def splits_special_tokens(self) -> bool:
        return bool(read_json(self.path / "tokenizer_config.json").get("split_special_tokens"))


def language_config(config: Settings) -> Settings:
    # compressed-tensors can rotate the activations too, and its weights are then wrong without it.
    quantisation = config.get("quantization_config") or {}
    refuse_unusual("quantization_config", quantisation, {"transform_config": {}})
    if config.get("model_type") == "gemma3":  # It also sees images, which prompts do not hold.
        tied = {"tie_word_embeddings": config.get("tie_word_embeddings", True)}
        return {**config["text_config"], **tied, "model_type": "gemma3_text"}
    return config


def read_tokenizer(folder: Path) -> str:
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    settings = read_json(folder / "tokenizer_config.json")
    # These are left from training, and transformers uses them only if it is asked to.
    saved |= {"truncation": None, "padding": None}
    splitter = saved.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel" and settings.get("add_prefix_space") is not None:
        splitter["add_prefix_space"] = settings["add_prefix_space"]
    return json.dumps(saved)
