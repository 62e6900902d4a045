"""Times PyTorch training a torchvision model as gpu-check and gpu-acceptance time Lockstep.

The peer is given its best: channels-last, cuDNN's timed engines, autocast, fused SGD, and bytes
that are copied from pinned memory on a stream of their own. Under mpirun or srun it runs as
DistributedDataParallel. The last line of rank 0's output starts with the images a second over all
ranks. Status 3 means that there is no PyTorch here to time.
"""

import argparse
import os
import sys
import time

UNAVAILABLE = 3

try:
    import torch
    import torchvision
except ImportError as missing:
    print(f"{sys.executable}: {missing}")
    sys.exit(UNAVAILABLE)

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--pixels", type=int, default=224)
    parser.add_argument("--batch", type=int, default=256, help="samples a rank")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--precision", choices=TYPES, default="bf16")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rendezvous", help="a new file that all ranks can reach")
    return parser.parse_args()


def launcher_number(*names: str) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


class Feed:
    """Copies each batch while the step before it runs."""

    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        shape = (options.batch, options.pixels, options.pixels, 3)
        self.batch = [
            torch.randint(256, shape, dtype=torch.uint8),
            torch.randint(1000, (options.batch,)),
        ]
        self.device = device
        self.stream = torch.cuda.Stream() if device.type == "cuda" else None
        if self.stream is not None:
            self.batch = [tensor.pin_memory() for tensor in self.batch]

    def next(self) -> list[torch.Tensor]:
        if self.stream is None:
            return self.batch
        with torch.cuda.stream(self.stream):
            batch = [tensor.to(self.device, non_blocking=True) for tensor in self.batch]
        torch.cuda.current_stream().wait_stream(self.stream)
        for tensor in batch:
            tensor.record_stream(torch.cuda.current_stream())
        return batch


class Network(torch.nn.Module):
    """From bytes to the loss, so that compiling takes in all of it."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = torchvision.models.get_model(name)
        self.dtype = dtype

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = images.permute(0, 3, 1, 2).to(self.dtype).sub_(0.45 * 255).div_(0.25 * 255)
        with torch.autocast(x.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return torch.nn.functional.cross_entropy(self.model(x), labels)


def measure(options: argparse.Namespace, device: torch.device) -> float:
    model: torch.nn.Module = Network(options.model, TYPES[options.precision]).to(device)
    for parameter in model.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(
        model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4, fused=True
    )
    if options.ranks > 1:
        model = torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    if options.compile:
        model.compile()
    scaler = torch.amp.grad_scaler.GradScaler(
        device.type, 1024.0, enabled=options.precision == "fp16"
    )
    feed = Feed(options, device)

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            scaler.scale(model(*feed.next())).backward()
            scaler.step(optimizer)
            scaler.update()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    run(options.steps // 4 + 2)
    return float(options.ranks * options.batch * options.steps / run(options.steps))


def has_device(name: str) -> bool:
    if name == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} has no GPU")
        return False
    return True


def main() -> int:
    options = parse()
    device = torch.device(options.device)
    if not has_device(device.type):
        return UNAVAILABLE
    if device.type == "cuda":
        local = launcher_number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
        torch.cuda.set_device(local % torch.cuda.device_count())
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
    rank = 0
    if options.ranks > 1:
        rank = launcher_number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
        torch.distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            f"file://{os.path.abspath(options.rendezvous)}",
            world_size=options.ranks,
            rank=rank,
        )
    speed = measure(options, device)
    if options.ranks > 1:
        torch.distributed.destroy_process_group()
    if rank == 0:
        print(f"{speed:.5g} images/s (PyTorch {torch.__version__})")
    return 0


if __name__ == "__main__":
    sys.exit(main())
