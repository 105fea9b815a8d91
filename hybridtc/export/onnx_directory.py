"""Export of a model to a directory that runs with only `onnxruntime` and `tokenizers`."""

import copy
import json
import os
from pathlib import Path

from transformers import PreTrainedTokenizerFast

from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.models.base import TextModel
from hybridtc.utils.atomic_write import DirectoryLayout, write_directory_atomically

_ONNX_LAYOUT = DirectoryLayout(frozenset({"model.onnx", "tokenizer.json", "config.json"}), "model.onnx")
_MAX_SCORE_ERROR = 0.002


def export_onnx(
    model: TextModel,
    tokenizer: PreTrainedTokenizerFast,
    directory: str | os.PathLike,
    int8: bool = False,
    overwrite: bool = False,
) -> float:
    """Write `model.onnx`, `tokenizer.json` and `config.json` to `directory`, atomically.

    Args:
        model: The model to export, which is not modified.
        tokenizer: The model's tokenizer.
        directory: The output directory.
        int8: Whether to store the weights as 8-bit integers.
        overwrite: Whether to replace a previous export in `directory`.

    Returns:
        The maximum absolute difference between the graph's and the model's scores, on random inputs.

    Raises:
        HybridtcError: If the `onnx` extra is not installed, `directory` cannot be written, or the model cannot be
            traced to a graph that matches it at other input shapes.
    """
    try:
        from hybridtc.export import onnx_graph, onnx_quantization
    except ModuleNotFoundError as error:
        raise HybridtcError(f"ONNX export requires {error.name}: install hybridtc with its `onnx` extra.") from error

    model = copy.deepcopy(model).cpu().float().eval()
    model_type = model.config.model_type
    if int8 and model.shortcut is not None:
        model.shortcut.sort_by_bucket()
    with write_directory_atomically(Path(directory), _ONNX_LAYOUT, overwrite) as staging:
        graph_path = staging / "model.onnx"
        try:
            onnx_graph.write_graph(model, graph_path)
            max_error = onnx_graph.verify_graph(model, graph_path)
        except OSError:
            raise
        except Exception as error:  # torch and onnxruntime have no common base exception
            raise HybridtcError(f"{model_type} cannot be exported to ONNX ({summarize_error(error)}).") from error
        if not max_error <= _MAX_SCORE_ERROR:  # also true for NaN
            raise HybridtcError(
                f"At other shapes than the traced one, the scores of the exported {model_type} differ by "
                f"{max_error:.3g}, and the tolerance is {_MAX_SCORE_ERROR}: "
                "its `encode` must not branch on lengths or values."
            )
        if int8:
            onnx_quantization.quantize_graph(graph_path)
            max_error = onnx_graph.verify_graph(model, graph_path)
        (staging / "tokenizer.json").write_text(_serialize_tokenizer(tokenizer), encoding="utf-8")
        model.config.to_json_file(staging / "config.json")
    return max_error


def _serialize_tokenizer(tokenizer: PreTrainedTokenizerFast) -> str:
    """Return the content of a standalone `tokenizer.json` that pads and does not truncate."""
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_truncation()
    backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    config = json.loads(backend.to_str())
    # `tokenizers` does not serialize `split_special_tokens`, so a literal "[PAD]" in a text would become padding.
    config["added_tokens"] = [token for token in config["added_tokens"] if not token["special"]]
    return json.dumps(config, ensure_ascii=False, separators=(",", ":"))
