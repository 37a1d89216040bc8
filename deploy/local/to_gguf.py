"""Converts a SmolLM2 or SmolLM3 checkpoint (BF16 safetensors) to a quantized GGUF file.

Usage: to_gguf.py MODEL_FOLDER OUT.gguf. It needs only the `gguf` package, and no PyTorch.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]

# SmolLM3's own template lets the model think first, which takes minutes on a CPU.
WITHOUT_THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'system' %}Reasoning Mode: /no_think\n\n## Custom Instructions\n\n{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n{% endif %}"
)


@dataclass(frozen=True)
class Family:
    architecture: gguf.MODEL_ARCH
    pre_tokenizer: str
    file_type: gguf.LlamaFileType
    quantization: gguf.GGMLQuantizationType
    chat_template: str | None


# By the `model_type` in config.json.
FAMILIES = {
    "llama": Family(
        gguf.MODEL_ARCH.LLAMA, "smollm", gguf.LlamaFileType.MOSTLY_Q8_0, gguf.GGMLQuantizationType.Q8_0, None
    ),
    "smollm3": Family(
        gguf.MODEL_ARCH.SMOLLM3,
        "llama-bpe",
        gguf.LlamaFileType.MOSTLY_Q4_0,
        gguf.GGMLQuantizationType.Q4_0,
        WITHOUT_THINKING,
    ),
}


def write_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    heads = config["num_attention_heads"]
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def write_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, family: Family) -> None:
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in added:
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.pre_tokenizer)
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges(merges)
    writer.add_add_bos_token(False)


def read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    raw = np.memmap(path, np.uint8, "r")
    data_start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    index = json.loads(raw[8:data_start].tobytes())
    index.pop("__metadata__", None)
    for name, about in index.items():
        if about["dtype"] != "BF16":
            sys.exit(f"{path}: {name} is {about['dtype']}, and only BF16 is read")
        start, end = (data_start + offset for offset in about["data_offsets"])
        # BF16 is the upper half of a 32-bit float.
        bits = np.asarray(raw[start:end]).view("<u2").astype("<u4") << 16
        yield name, bits.view(np.float32).reshape(about["shape"])


def write_tensors(writer: gguf.GGUFWriter, path: Path, config: Json, family: Family) -> None:
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in read_tensors(path):
        # Hugging Face rotates half-blocks of a head, and llama.cpp adjacent pairs.
        if heads := rotated.get(name.split(".")[-2]):
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        target = names.get_name(name, try_suffixes=(".weight",))
        if target is None:
            sys.exit(f"{path}: {name} is not a tensor of the Llama layout")
        if tensor.ndim == 1:
            writer.add_tensor(target, tensor)
        else:
            # The embeddings are also the output layer, where rounding costs the most.
            kind = gguf.GGMLQuantizationType.Q8_0 if "embed" in name else family.quantization
            writer.add_tensor(target, gguf.quants.quantize(tensor, kind), raw_dtype=kind)


def main(folder: Path, out: Path) -> None:
    config, tokenizer, settings = (
        json.loads((folder / name).read_text(encoding="utf-8"))
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    family = FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(out, config["model_type"])
    writer.add_name(folder.name)
    writer.add_file_type(family.file_type)
    writer.add_chat_template(family.chat_template or settings["chat_template"])
    write_architecture(writer, config)
    write_tokenizer(writer, tokenizer, family)
    for weights in sorted(folder.glob("*.safetensors")):
        write_tensors(writer, weights, config, family)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
