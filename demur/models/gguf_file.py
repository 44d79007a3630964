"""Write a Llama-shaped checkpoint as an 8-bit GGUF file for llama.cpp."""

import json
from pathlib import Path
from typing import Any


def write_gguf(checkpoint: dict[str, Path], target: Path) -> None:
    import gguf

    config, tokenizer, chat = (
        json.loads(checkpoint[f"{name}.json"].read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, tokenizer, config)
    writer.add_chat_template(chat["chat_template"])
    _add_weights(writer, checkpoint["model.safetensors"], config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))


def _add_tokenizer(writer: Any, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    from gguf import TokenType

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([TokenType.CONTROL if i in control else TokenType.NORMAL for i in range(len(vocabulary))])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_weights(writer: Any, path: Path, config: dict[str, Any]) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  (teaches numpy to read bfloat16)
    from safetensors import safe_open

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    with safe_open(path, "np") as tensors:
        keys = tensors.keys()
    for key in keys:
        with safe_open(path, "np") as tensors:  # opened afresh, so that the pages read so far leave memory
            weight = tensors.get_tensor(key).astype("float32")
        if heads := rotary_heads.get(key.split(".")[-2]):
            # The checkpoint stores each head's rotary pairs as two halves; llama.cpp wants them adjacent.
            weight = weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        name = names.get_name(key, try_suffixes=(".weight",))
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, eight_bit), raw_dtype=eight_bit)
