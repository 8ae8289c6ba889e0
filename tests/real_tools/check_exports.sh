#!/usr/bin/env bash
# Loads the exports in the real tools that people train and correct labels with. They get an environment of their own,
# since they are large and Ultralytics is under the AGPL. Name a folder to keep that environment in.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tools=${1:-$scratch/venv}
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet ultralytics datumaro label-studio-sdk supervision pycocotools

python tests/real_tools/check_exports.py write "$scratch"
YOLO_OFFLINE=1 YOLO_CONFIG_DIR=$scratch PATH=$tools/bin:$PATH "$tools/bin/python" tests/real_tools/check_exports.py load "$scratch"
