"""Writes first.safetensors, runs a command that takes one SGD step from it, and reads run/.

The last line is JSON: for each parameter, the relative error against float64 of that step's
gradient and of PyTorch's in the same precision. Status 3 means that there is no PyTorch here.
"""

import argparse
import copy
import json
import struct
import subprocess
import sys
from pathlib import Path

from peer_bench import TYPES, UNAVAILABLE, has_device

import torch  # isort: skip  (peer_bench leaves with UNAVAILABLE if there is none)
import torchvision  # isort: skip

LOSS_SCALE = 1024


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "precision", "device":
        parser.add_argument(f"--{name}", required=True)
    for name in "norm-batch", "rate":
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--idx", type=Path, required=True, help="the folder of the one batch")
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def write_weights(path: str, model: torch.nn.Module) -> None:
    """As safetensors, whose package a node may lack."""
    header, data = {}, bytearray()
    for name, tensor in model.state_dict().items():
        start = len(data)
        data += tensor.numpy().tobytes()
        kind = "F32" if tensor.is_floating_point() else "I64"
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_weights(path: str, names: list[str]) -> dict[str, torch.Tensor]:
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:start]), memoryview(content)[start:]
    parts = {name: bytearray(data[slice(*header[name]["data_offsets"])]) for name in names}
    return {name: torch.frombuffer(part, dtype=torch.float32) for name, part in parts.items()}


def read_idx(path: Path) -> torch.Tensor:
    content = bytearray(path.read_bytes())
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)


def make_model(name: str) -> torch.nn.Module:
    """With residual branches as weak as in a trained network. At their usual first strength,
    rounding grows from block to block until 16-bit gradients are all noise."""
    torch.manual_seed(0)
    model: torch.nn.Module = torchvision.models.get_model(name)
    for block in model.modules():
        last_norm = getattr(block, "bn3", getattr(block, "bn2", None))
        if last_norm is not None:
            torch.nn.init.uniform_(last_norm.weight, 0.02, 0.1)
    return model


def gradients(
    options: argparse.Namespace, model: torch.nn.Module, dtype: torch.dtype
) -> dict[str, torch.Tensor]:
    wide = dtype if dtype.itemsize > 2 else torch.float32
    model = copy.deepcopy(model).to(options.device, wide)
    images = read_idx(options.idx / "train-images-idx3-ubyte").to(options.device)
    labels = read_idx(options.idx / "train-labels-idx1-ubyte").to(options.device).long()
    for x, y in zip(
        images.split(options.norm_batch), labels.split(options.norm_batch), strict=True
    ):
        with torch.autocast(options.device, dtype, enabled=dtype != wide):
            logits = model((x.permute(0, 3, 1, 2).to(wide) / 255 - 0.45) / 0.25)
        loss = torch.nn.functional.cross_entropy(logits.to(wide), y, reduction="sum")
        (loss * LOSS_SCALE / len(labels)).backward()
    found = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    return {name: each.double().cpu().flatten() / LOSS_SCALE for name, each in found.items()}


def main() -> int:
    options = parse()
    if not has_device(options.device):
        return UNAVAILABLE
    torch.backends.cudnn.allow_tf32 = False
    model = make_model(options.model)
    write_weights("first.safetensors", model)
    status = subprocess.run(options.command).returncode
    if status:
        sys.exit(f"the step ended with status {status}")
    exact = gradients(options, model, torch.float64)
    theirs = gradients(options, model, TYPES[options.precision])
    last = read_weights("run/final.safetensors", list(exact))
    errors = {}
    for name, wanted in exact.items():
        ours = (model.get_parameter(name).detach().double().flatten() - last[name]) / options.rate
        errors[name] = [
            float((got - wanted).norm() / wanted.norm()) for got in (ours, theirs[name])
        ]
    print(json.dumps(errors))
    return 0


if __name__ == "__main__":
    sys.exit(main())
