#!/usr/bin/env bash
# Test and time the whole CUDA path, with no network and no weights. The limits add up to under eight minutes.
set -uo pipefail
cd "$(dirname "$0")/../.."
export HF_HUB_OFFLINE=1 PYTHONPATH="$PWD"
python -c 'import torch; print(torch.cuda.get_device_name())' || exit 2
status=0
step() { timeout "$@" || { echo "failed, or ran out of time: ${*:2}"; status=1; }; }
step 240 python -m pytest -q -m "" tests/test_cuda.py
for model in gpt2 gpt2-large; do
    step 80 python -m onionlite bench --device cuda --model "$model" --random-weights --precision fp32 bf16
done
if python -c 'import importlib.util as u; exit(not u.find_spec("transformers"))'; then
    step 60 python tools benchmark passes --device cuda --random-weights
fi
exit "$status"
