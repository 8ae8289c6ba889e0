#!/usr/bin/env bash
# Checks and times the CUDA path, most important first, with no network and in under eight minutes.
#
#     benchmarks/gpu.sh [RESULTS.txt]
#
# Each part has a time limit, and the rest go on if it fails. Figures are printed, and added to RESULTS.txt, as they
# come. PHOTOS=FOLDER adds a job on your own photos. DEVICE=cpu PAIRS=2 rehearses it all without a GPU.
set -uo pipefail
results=$(realpath "${1:-gpu-results.txt}")
photos=${PHOTOS:+$(realpath "$PHOTOS")}
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
device=${DEVICE:-cuda}
tables=(python benchmarks/gpu.py --device "$device" --pairs "${PAIRS:-256}" ${photos:+--photos "$photos"} --tables)
failed=()

part() {
    local name=$1 seconds=$2 started=$SECONDS
    shift 2
    echo "## $name" | tee -a "$results"
    timeout --kill-after=2 "$seconds" "$@" 2>&1 | tee -a "$results" || failed+=("$name")
    echo "($((SECONDS - started)) s of at most $seconds)" | tee -a "$results"
}

# The limits add up to 450 seconds.
part "The main job" 100 "${tables[@]}" machine folder_job
part "Against the CPU" 60 "${tables[@]}" agreement kernels
part "Tests" 110 python -m pytest -o addopts= -q -rf --tb=short --continue-on-collection-errors \
    -k "(cuda or kernel_equals) and not (fake_cuda or compiles_without or test_cuda_path) or runs_every_kernel"
part "Throughput" 40 "${tables[@]}" throughput groups
part "Serial time" 70 "${tables[@]}" serial
part "Networks" 35 "${tables[@]}" networks
part "Loader and k-means" 35 "${tables[@]}" loader kmeans

echo "Failed or out of time: ${failed[*]:-nothing}" | tee -a "$results"
[ ${#failed[@]} = 0 ]
