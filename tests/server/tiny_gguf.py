"""Writes a tiny Llama for llama.cpp, with seeded random weights. It needs numpy and gguf.

usage: tiny_gguf.py FILE
"""

import functools
import sys

import gguf
import numpy as np

WORDS = 1024
# Heads of 128 and Q4_0 are all that build_llama_cpp.py keeps kernels for.
HEAD, TYPE = 128, gguf.GGMLQuantizationType.Q4_0


@functools.cache
def matrix(rows, columns):
    values = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    return gguf.quantize(values * np.float32(1.5 / columns**0.5), TYPE)


def write(path, hidden=1024, inner=2048, kv_heads=8, layers=2):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(layers)
    writer.add_head_count(hidden // HEAD)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    # The server needs a token for the end of a line.
    writer.add_token_list(["<0x0A>", *(f"w{number}" for number in range(1, WORDS))])

    shapes = {"token_embd": (WORDS, hidden), "output": (WORDS, hidden)}
    norms = ["output_norm"]
    for layer in (f"blk.{index}" for index in range(layers)):
        shapes |= {f"{layer}.attn_{part}": (hidden, hidden) for part in ("q", "output")}
        shapes |= {f"{layer}.attn_{part}": (kv_heads * HEAD, hidden) for part in "kv"}
        shapes |= {f"{layer}.ffn_{part}": (inner, hidden) for part in ("gate", "up")}
        shapes[f"{layer}.ffn_down"] = (hidden, inner)
        norms += [f"{layer}.attn_norm", f"{layer}.ffn_norm"]
    for number, (name, shape) in enumerate(shapes.items()):
        # Drawing each matrix anew would take minutes for a large model.
        writer.add_tensor(f"{name}.weight", np.roll(matrix(*shape), number, 0), raw_dtype=TYPE)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(sys.argv[1])
