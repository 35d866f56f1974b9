"""The local embedding model: MiniLM in 8 bits, on ONNX Runtime."""

import os
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remit.search.words import gist

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DIMENSIONS = 384
_TOOL_TOKENS = 128
# The model's time grows with the tokens that it reads, so this bounds a search.
_REQUEST_TOKENS = 24
_MODEL_FILE = "onnx/model_quantized.onnx"
Vector = NDArray[np.float32]

# Both libraries read these when they are first imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def is_downloaded() -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(MODEL, _MODEL_FILE, revision=REVISION), str)


@cache
def download() -> tuple[str, str]:
    """Return the model's and the tokenizer's files. Once they are cached, no request is made."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    silent: Any = partial(tqdm, disable=True)
    fetch = partial(hf_hub_download, MODEL, revision=REVISION, token=False, tqdm_class=silent)
    return fetch(_MODEL_FILE), fetch("tokenizer.json")


class Encoder:
    """It embeds one text at a time: in 8 bits, a text's vector would depend on its batch."""

    def __init__(self, model_file: str, tokenizer_file: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()  # In case the host imported it first.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model_file, options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(tokenizer_file).compile()

    def tool(self, views: list[str]) -> Vector:
        return _unit(np.sum([self._embed(self._ids(view), _TOOL_TOKENS) for view in views], axis=0))

    def request(self, text: str) -> Vector:
        ids = self._ids(text)
        if len(ids) > _REQUEST_TOKENS:
            ids = self._ids(gist(text))
        return self._embed(ids, _REQUEST_TOKENS)

    def _ids(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()
        return self._tokenizer.encode(text, padding=None, truncation=None).ids

    def _embed(self, ids: list[int], limit: int) -> Vector:
        row = np.array([[*ids[:-1][: limit - 1], ids[-1]]], np.int64)
        inputs = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
        }
        return _unit(self._session.run(None, inputs)[0][0].mean(axis=0))


@cache
def load() -> Encoder:
    return Encoder(*download())


def _unit(vector: Vector) -> Vector:
    return (vector / np.linalg.norm(vector)).astype(np.float32)
