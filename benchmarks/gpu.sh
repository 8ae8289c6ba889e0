#!/usr/bin/env bash
# The tests, now with their CUDA cases, then every GPU figure. Arguments go to gpu.py, as in: --tables throughput kernels
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1

python -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)' || exit
python -m pytest -q --continue-on-collection-errors
checks=$?
python benchmarks/gpu.py "$@" && exit "$checks"
