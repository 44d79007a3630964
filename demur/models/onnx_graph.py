"""Write a Llama-shaped checkpoint as an 8-bit graph for ONNX Runtime.

Every product is of two 8-bit matrices, with one scale for each token and one for each output. That is twice as fast as
a scale for each block of weights, but a few huge activations would swamp the rest. So both sides of a product are first
turned by the same Hadamard rotation, which leaves the product as it is and spreads those activations out (QuaRot,
Ashkboos et al. 2024).
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401  (teaches numpy to read bfloat16)
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open
from scipy.linalg import hadamard

BLOCK = 64  # activations that are rotated together; 256 is no more exact
LANES = 4  # prompts in one pass; more gain little, since the products are then bound by arithmetic
PAGE = 4096  # weights that start on a page can be mapped from the file
CONTRIB = "com.microsoft"
_SIGNS = np.random.RandomState(0).choice([-1, 1], (BLOCK, 1))
ROTATION = (_SIGNS * hadamard(BLOCK) / np.sqrt(BLOCK)).astype(np.float32)


class _Graph:
    """Its values are named by strings. Large constants go straight to `data`, so that memory holds one at a time."""

    def __init__(self, data: BinaryIO) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._data = data

    def constant(self, value: Any, dtype: Any = None) -> str:
        array, name = np.asarray(value, dtype), f"c{len(self.constants)}"
        if array.nbytes < PAGE:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL)
        offset = self._data.seek(-self._data.tell() % PAGE, 1)
        for key, place in {"location": Path(self._data.name).name, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(place))
        self._data.write(array.tobytes())
        self.constants.append(tensor)
        return name

    def op(self, kind: str, *inputs: str, outputs: Sequence[str] = (), **attributes: Any) -> str:
        outputs = outputs or [f"n{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def norm(self, x: str, gain: np.ndarray, epsilon: float) -> str:
        return self.op("SimplifiedLayerNormalization", x, self.constant(gain), epsilon=epsilon, axis=-1, stash_type=1)

    def attention(self, qkv: str, layer: int, rotary: Sequence[str], heads: int, kv_heads: int) -> str:
        """Each lane's tokens attend to that lane's cache."""
        attended = []
        for lane in range(LANES):
            cache = [f"{kind}{layer}_{lane}" for kind in "kv"]
            own = self.op("Gather", qkv, f"rows_{lane}", axis=1)
            inputs = (own, "", "", *cache, f"last_{lane}", f"total_{lane}", *rotary)
            outputs = [f"a{layer}_{lane}", *map(str.upper, cache)]
            shape = {"num_heads": heads, "kv_num_heads": kv_heads, "do_rotary": 1}
            attended.append(self.op("GroupQueryAttention", *inputs, outputs=outputs, domain=CONTRIB, **shape))
        return self.op("Concat", *attended, axis=1)

    def linear(self, x: str, *matrices: np.ndarray) -> list[str]:
        """`x` times each matrix. It is rotated and rounded once for them all."""
        blocks = self.op("Reshape", x, self.constant([-1, BLOCK], np.int64))
        rotated = self.op("MatMul", blocks, self.constant(ROTATION))
        rotated = self.op("Reshape", rotated, self.constant([1, -1, matrices[0].shape[1]], np.int64))
        largest = self.op("ReduceMax", self.op("Abs", rotated), self.constant([-1], np.int64))
        step, zero = self.constant(1 / 127, np.float32), self.constant(128, np.uint8)
        rounded = self.op("QuantizeLinear", self.op("Div", rotated, largest), step, zero)
        products = []
        for matrix in matrices:
            weights, scales = map(self.constant, _rounded(matrix))
            product = self.op("MatMulIntegerToFloat", rounded, weights, step, scales, zero, domain=CONTRIB)
            products.append(self.op("Mul", product, largest))
        return products


def _rounded(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotated matrix in 8 bits, with a column for each output, and the scale of each column."""
    rotated = (matrix.reshape(-1, BLOCK) @ ROTATION).reshape(matrix.shape)
    scales = np.maximum(rotated.max(axis=1), -rotated.min(axis=1)) / 127 + 1e-12
    rotated /= scales[:, None]
    return np.rint(rotated, out=rotated).astype(np.int8).T, scales


def write_graph(checkpoint: Path, config: Mapping[str, Any], target: Path) -> None:
    """The graph reads the new tokens of several prompts, end to end in `ids`, and gives the `logits` at their `ends`.

    Each prompt has a lane: its `rows` among the tokens, its `total` of tokens old and new, `last` for one less, and its
    cache of keys and values, which comes out again under its name in capitals. Idle lanes come last.
    """
    layers, heads, kv_heads = (config[f"num_{n}"] for n in ("hidden_layers", "attention_heads", "key_value_heads"))
    width, epsilon = config["hidden_size"] // heads, config["rms_norm_eps"]
    frequencies = config["rope_theta"] ** (-np.arange(0, width, 2) / width)
    angles = np.outer(np.arange(config["max_position_embeddings"]), frequencies)

    def weight(name: str) -> np.ndarray:
        with safe_open(checkpoint, "np") as tensors:  # opened afresh, so that the pages read so far leave memory
            found: np.ndarray = tensors.get_tensor(f"model.{name}.weight").astype(np.float32)
        return found

    def normed_linear(x: str, norm: str, *matrices: np.ndarray) -> list[str]:
        """The norm's gains go into the weights, where they cannot make activations uneven."""
        gain = weight(norm)
        return graph.linear(graph.norm(x, np.ones_like(gain), epsilon), *(matrix * gain for matrix in matrices))

    with target.with_suffix(".data").open("wb") as data:
        graph = _Graph(data)
        rotary = [graph.constant(turn(angles), np.float32) for turn in (np.cos, np.sin)]
        x = graph.op("Gather", graph.constant(weight("embed_tokens"), np.float16), "ids")
        x = graph.op("Cast", x, to=TensorProto.FLOAT)
        for layer in range(layers):
            at = f"layers.{layer}"
            packed = np.concatenate([weight(f"{at}.self_attn.{part}_proj") for part in "qkv"])
            [qkv] = normed_linear(x, f"{at}.input_layernorm", packed)
            attended = graph.attention(qkv, layer, rotary, heads, kv_heads)
            if layer == layers - 1:  # nothing reads the other tokens from here on
                x = graph.op("Gather", x, "ends", axis=1)
            attended = graph.op("Gather", attended, "ends" if layer == layers - 1 else "rows", axis=1)
            x = graph.op("Add", x, *graph.linear(attended, weight(f"{at}.self_attn.o_proj")))
            widening = (weight(f"{at}.mlp.{part}_proj") for part in ("gate", "up"))
            gate, up = normed_linear(x, f"{at}.post_attention_layernorm", *widening)
            hidden = graph.op("Mul", graph.op("QuickGelu", gate, alpha=1.0, domain=CONTRIB), up)
            x = graph.op("Add", x, *graph.linear(hidden, weight(f"{at}.mlp.down_proj")))
        graph.op("Identity", *normed_linear(x, "norm", weight("embed_tokens")), outputs=["logits"])

    describe = helper.make_tensor_value_info
    inputs = [describe("ids", TensorProto.INT64, [1, "new"])]
    inputs += [describe(name, TensorProto.INT64, [None]) for name in ("rows", "ends")]
    outputs = [describe("logits", TensorProto.FLOAT, None)]
    for lane in range(LANES):
        inputs.append(describe(f"rows_{lane}", TensorProto.INT64, [None]))
        inputs.append(describe(f"last_{lane}", TensorProto.INT32, [1]))
        inputs.append(describe(f"total_{lane}", TensorProto.INT32, []))
        for part in (f"{kind}{layer}_{lane}" for layer in range(layers) for kind in "kv"):
            inputs.append(describe(part, TensorProto.FLOAT, [1, kv_heads, None, width]))
            outputs.append(describe(part.upper(), TensorProto.FLOAT, None))
    whole = helper.make_graph(graph.nodes, "model", inputs, outputs, graph.constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
    onnx.save(helper.make_model(whole, opset_imports=opsets, ir_version=10), target)
