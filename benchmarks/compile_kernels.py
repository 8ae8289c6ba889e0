"""Compile every kernel for an H100, which needs no GPU, and print each one's registers and spills as JSON."""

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

TARGET = GPUTarget("cuda", 90, 32)


def default_calls(batch, side):
    """Each launcher with arguments like those of the default settings."""
    zeros = partial(torch.zeros, dtype=torch.uint8)
    labels, plane = torch.zeros(batch, side, side, dtype=torch.int64), torch.zeros(batch, side, side)
    yield "assign_superpixels", (zeros(batch, 3, side, side), torch.zeros(batch, 6, 16, 16, dtype=torch.int32), 2)
    for channels, patch in (9, 1), (3, 3), (3, 5):
        words = zeros(batch, 100, channels * patch * patch)
        yield "lloyd", (zeros(batch, 8 * side, words.shape[2]), words, 1)
        yield "count_words", (zeros(batch, channels, side, side), words, labels, 256, patch)
    yield "chi_square_affinity", (torch.zeros(batch, side, 100), torch.zeros(batch, 80, 100), 3.0)
    yield "promote_peaks", (plane,)
    yield "relax_cut", (plane, plane, plane, 1, 0.1)


def specialise(launcher, arguments):
    """What Triton would compile for this call: each kernel's source and options."""
    function = getattr(cosal_kernels, launcher)
    with mock.patch.object(importlib.import_module(function.__module__), "launch") as launch:
        function(*arguments)
    backend = make_backend(TARGET)
    for (kernel, _, *values), keywords in launch.call_args_list:
        bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*values, **keywords)
        options, signature, constants, attributes = kernel._pack_args(backend, keywords, *bound)
        yield ASTSource(kernel, signature, constants, attributes), options


def resources(source, options):
    compiled = triton.compile(source, target=TARGET, options=options.__dict__)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    used = {name: int(amount) for name, amount in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    return {
        "registers": used["REG"],
        "spilled_bytes": used["STACK"] + used["LOCAL"],
        "shared_bytes": compiled.metadata.shared,
    }


def main():
    builds = []
    for calls in zip(default_calls(2, 128), default_calls(1, 48), default_calls(17, 224)):
        for sources in zip(*(specialise(*call) for call in calls)):
            names = {"launcher": calls[0][0], "kernel": sources[0][0].name}
            variants = len({source.hash() for source, _ in sources})
            builds.append({**names, "variants": variants, **resources(*sources[0])})
    print(json.dumps(builds, indent=1))


if __name__ == "__main__":
    main()
