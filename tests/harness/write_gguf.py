"""Writes a Llama in llama.cpp's format, in float32: python write_gguf.py FOLDER FILE [TEMPLATE]

FOLDER is a Hugging Face model. With a chat template, only its tokenizer is used, for a tiny random network.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy

TINY = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10_000,
}


def random_weights(vocabulary: int) -> dict[str, numpy.ndarray]:
    size = TINY["hidden_size"]
    matrices = [
        *(f"self_attn.{name}_proj" for name in "qkvo"),
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ]
    shapes = {f"layers.0.{name}": (size, size) for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": (size,) for name in ("input", "post_attention")}
    shapes |= {"embed_tokens": (vocabulary, size), "norm": (size,)}
    random = numpy.random.default_rng(0)
    return {
        f"model.{name}.weight": random.standard_normal(shape, "float32") for name, shape in shapes.items()
    }


def saved_weights(folder: Path) -> dict[str, numpy.ndarray]:
    from safetensors.torch import load_file

    return {name: each.float().numpy() for name, each in load_file(folder / "model.safetensors").items()}


def add_network(writer: gguf.GGUFWriter, config: dict, weights: dict[str, numpy.ndarray]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    # transformers rotates each number of a head with one in its other half, and llama.cpp with its neighbour.
    interleaved = numpy.arange(head).reshape(2, -1).T.ravel()
    for name, weight in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight.reshape(-1, head, weight.shape[1])[:, interleaved].reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)


def main(folder: Path, file: Path, template: str | None) -> None:
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {each["content"] for each in tokenizer["added_tokens"]}

    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if each in special else "NORMAL"] for each in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template:
        writer.add_tokenizer_pre("gpt-2")
        writer.add_chat_template(template)
        add_network(writer, TINY, random_weights(len(tokens)))
    else:
        writer.add_tokenizer_pre("smollm")
        writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])
        add_network(writer, config, saved_weights(folder))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), next(iter(sys.argv[3:]), None))
