#!/usr/bin/env bash
# The tests that use CUDA, then every GPU figure. Arguments go to gpu.py, as in: --tables throughput kernels
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1

python -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)' || exit
python -m pytest -q --continue-on-collection-errors -k "(cuda or test_kernels) and not compile_once"
checks=$?
python benchmarks/gpu.py "$@" && exit "$checks"
