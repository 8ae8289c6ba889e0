#!/usr/bin/env bash
# Checks and times the CUDA path, most important first, with no network and in under eight minutes.
#
#     benchmarks/gpu.sh [RESULTS.txt]
#
# Each part has a time limit, and the rest go on if it fails. Figures are printed, and added to RESULTS.txt, as they
# come. PHOTOS=FOLDER adds a job on your own photos. WHEELS=FOLDER installs, for this run only, the dependencies that
# the machine lacks; the first line names them. DEVICE=cpu PAIRS=2 rehearses it all without a GPU.
set -uo pipefail
results=$(realpath "${1:-gpu-results.txt}")
photos=${PHOTOS:+$(realpath "$PHOTOS")}
wheels=${WHEELS:+$(realpath "$WHEELS")}
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
# Some GPU images keep no bytecode, and each worker would then take 15 seconds to import torch.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=${TMPDIR:-/tmp}/cosal-bytecode
device=${DEVICE:-cuda}
tables=(python -m benchmarks.speed.gpu --device "$device" --pairs "${PAIRS:-256}" ${photos:+--photos "$photos"} --tables)
on_the_card="cuda and not (test_cuda_path or compiles_without) or kernel_equals or runs_every_kernel"
on_the_card+=" or depend_on_tf32 and not cpu"
failed=()

part() {
    local name=$1 seconds=$2 started=$SECONDS
    shift 2
    echo "## $name" | tee -a "$results"
    timeout --kill-after=2 "$seconds" "$@" 2>&1 | tee -a "$results" || failed+=("$name")
    echo "($((SECONDS - started)) s of at most $seconds)" | tee -a "$results"
}

if [ -n "$wheels" ]; then
    site=$(mktemp -d)
    trap 'rm -rf "$site"' EXIT
    part "Installing" 15 python -m pip install -q --no-index --no-deps --no-compile --target "$site" "$wheels"/*.whl
    PYTHONPATH=$PYTHONPATH:$site
fi

python - <<'END' | tee -a "$results"
from importlib.util import find_spec

needed = "kornia fast_pytorch_kmeans psutil scipy safetensors contourpy filelock pycocotools yaml tabulate tqdm timm"
needed += " pytest xdist hypothesis networkx cv2 skimage sklearn threadpoolctl tifffile"
print("Missing packages:", *[name for name in needed.split() if not find_spec(name)] or ["none"])
END

# All the limits add up to 470 seconds.
part "The main job" 105 "${tables[@]}" machine main_job
part "A job of small photos" 70 "${tables[@]}" small_job
part "Throughput" 50 "${tables[@]}" throughput
part "Networks" 35 "${tables[@]}" networks
part "Tests" 80 env OMP_NUM_THREADS=2 python -m pytest -o addopts= -n 7 -q -rf --tb=short -k "$on_the_card" \
    --ignore tests/test_exports.py --ignore tests/test_label_page.py
part "Against the CPU" 35 "${tables[@]}" agreement kernels
part "Serial time" 50 "${tables[@]}" serial
part "Groups, loader and k-means" 30 "${tables[@]}" groups loader kmeans

echo "Failed or out of time: ${failed[*]:-nothing}" | tee -a "$results"
[ ${#failed[@]} = 0 ]
