"""The value and vjp of each layer in float32, warm, against PyTorch on as many threads.

python -m tests.benchmarks.layers [THREADS] [PART OF A NAME]
"""

import sys
import time

import numpy as np
import torch

import gradcli

IMAGES = (32, 64, 32, 32)
LAYERS = {
    "conv2d, 3×3": ("conv2d(x, w, padding=1)", {"x": IMAGES, "w": (64, 64, 3, 3)}),
    "conv2d, 7×7, stride 2": ("conv2d(x, w, stride=2, padding=3)", {"x": (16, 3, 128, 128), "w": (64, 3, 7, 7)}),
    "conv2d, depthwise": ("conv2d(x, w, padding=1, groups=64)", {"x": IMAGES, "w": (64, 1, 3, 3)}),
    "conv1d": ("conv1d(x, w)", {"x": (16, 64, 2048), "w": (64, 64, 5)}),
    "max_pool2d": ("max_pool2d(x, 2)", {"x": IMAGES}),
    "avg_pool2d": ("avg_pool2d(x, 2)", {"x": IMAGES}),
    "layer_norm": ("layer_norm(x, (2048,), w, b)", {"x": (1024, 2048), "w": (2048,), "b": (2048,)}),
    "rms_norm": ("rms_norm(x, (2048,), w)", {"x": (1024, 2048), "w": (2048,)}),
    "causal attention": (
        "scaled_dot_product_attention(q, k, v, is_causal=True)",
        dict.fromkeys("qkv", (4, 8, 256, 64)),
    ),
}


def best_times(functions, rounds=9):
    """The least wall and CPU time of each, in ms. They take turns, so that a busy machine slows them alike."""
    times = np.empty((rounds, len(functions), 2))
    for row in times:
        for place, function in enumerate(functions):
            start = time.perf_counter(), time.process_time()
            function()
            row[place] = time.perf_counter() - start[0], time.process_time() - start[1]
    return 1e3 * times.min(0)


def compare(name, threads):
    (program, shapes), random = LAYERS[name], np.random.default_rng(0)
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensors = {name: torch.tensor(x, requires_grad=True) for name, x in arrays.items()}
    scope = {**vars(torch.nn.functional), **tensors}
    dy = torch.randn_like(eval(program, scope))
    compiled = gradcli.compile(f"y = {program}; (y, vjp(y, ({', '.join(arrays)},), dy))", threads=threads)

    def ours():
        return compiled(**arrays, dy=dy.numpy())

    def theirs():
        return (y := eval(program, scope)).detach(), *torch.autograd.grad(y, list(tensors.values()), dy)

    difference = max(abs(a - b.numpy()).max() / abs(a).max() for a, b in zip(ours(), theirs(), strict=True))
    (wall, cpu), (their_wall, their_cpu) = best_times([ours, theirs])
    ratios = f"{wall / their_wall:.2f} | {cpu / their_cpu:.2f}"
    print(f"| {name} | {wall:.1f} | {their_wall:.1f} | {ratios} | {difference:.0e} |", flush=True)


def main(threads="0", part=""):
    torch.set_num_threads(int(threads) or torch.get_num_threads())
    print("| Layer | gradcli, ms | PyTorch, ms | Ratio | Ratio of CPU times | Largest difference |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in LAYERS:
        if part in name:
            compare(name, int(threads) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
