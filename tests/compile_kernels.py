"""Compile every kernel for each NVIDIA card, which needs no GPU, and print what each build uses as JSON."""

import argparse
import importlib
import json
import re
import subprocess
import tempfile
from functools import partial
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import cosal_kernels

# By compute capability: the most shared memory that a block may have.
SHARED_BYTES = {75: 65_536, 80: 166_912, 86: 101_376, 89: 101_376, 90: 232_448}

levels = partial(torch.zeros, dtype=torch.uint8)


def word_calls(batch, side, channels, patch, count):
    words, labels = levels(batch, count, channels * patch * patch), torch.zeros(batch, side, side, dtype=torch.int64)
    yield "lloyd", (levels(batch, 8 * side, words.shape[2]), words, 1)
    yield "count_words", (levels(batch, channels, side, side), words, labels, 256, patch)


def default_calls(batch, side):
    """Each launcher with arguments like those of the default settings."""
    plane, images = torch.zeros(batch, side, side), levels(batch, 3, side, side)
    yield "assign_superpixels", (images, torch.zeros(batch, 6, 16, 16, dtype=torch.int32), 2, 1)
    yield "region_statistics", (images.float(), plane.long(), 256)
    for channels, patch in (9, 1), (3, 3), (3, 5):
        yield from word_calls(batch, side, channels, patch, 100)
    yield "chi_square_affinity", (torch.zeros(batch, side, 100), torch.zeros(batch, 80, 100), 3.0)
    yield "gaussian_likeness", (torch.zeros(batch, side, 9), torch.zeros(batch, 256, 9))
    yield "promote_peaks", (plane,)
    yield "relax_cut", (plane, plane, plane, 1, 0.1)
    yield "label_pieces", (plane.bool(),)
    yield "flip_specks", (plane.bool(), True, 4)
    yield "draw_masks", (torch.zeros(batch, 4, side, side), images)
    yield "blend_rims", (images, plane.bool(), plane.bool(), torch.zeros(batch, 8, side, side), 1, 64.0, 4.0)


def largest_calls(batch, side):
    """Only the codebooks change a kernel's tiles."""
    return word_calls(batch, side, 3, 7, 256)


def launches(launcher, arguments):
    """Each kernel that the call would launch, with its programs, arguments and options."""
    function = getattr(cosal_kernels, launcher)
    with mock.patch.object(importlib.import_module(function.__module__), "launch") as launch:
        # Launchers index with what their kernels write, so it must not be left undefined.
        launch.side_effect = lambda kernel, programs, *values, **_: [v.zero_() for v in values if torch.is_tensor(v)]
        function(*arguments)
    return launch.call_args_list


def specialise(target, launcher, arguments):
    """What Triton would compile for this call: each kernel's source and options."""
    backend = make_backend(target)
    for (kernel, _, *values), keywords in launches(launcher, arguments):
        bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*values, **keywords)
        options, signature, constants, attributes = kernel._pack_args(backend, keywords, *bound)
        yield ASTSource(kernel, signature, constants, attributes), options


def resources(target, source, options):
    compiled = triton.compile(source, target=target, options=options.__dict__)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    used = {name: int(amount) for name, amount in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    return {
        "registers": used["REG"],
        "spilled_bytes": used["STACK"] + used["LOCAL"],
        "shared_bytes": compiled.metadata.shared,
        "fits": compiled.metadata.shared <= SHARED_BYTES[target.arch],
    }


def builds_for(card):
    target, builds = GPUTarget("cuda", card, 32), []
    for settings, make in ("default", default_calls), ("largest", largest_calls):
        for calls in zip(make(2, 128), make(1, 48), make(17, 224)):
            for sources in zip(*(specialise(target, *call) for call in calls)):
                names = {"card": card, "settings": settings, "launcher": calls[0][0], "kernel": sources[0][0].name}
                variants = len({source.hash() for source, _ in sources})
                builds.append({**names, "variants": variants, **resources(target, *sources[0])})
    return builds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", type=int, nargs="+", choices=SHARED_BYTES, default=list(SHARED_BYTES))
    cards = parser.parse_args().cards
    print(json.dumps([build for card in cards for build in builds_for(card)], indent=1))


if __name__ == "__main__":
    main()
