#!/usr/bin/env bash
# Follow docs/offline.md, and prove it: install, verify, scan, calibrate and audit with no network,
# read-only weights, no writable home and no compiler. Linux only.
#
# usage: tools/offline-proof LABELLED.tsv
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/carry" "$work/home"
head -n 400 "$1" > "$work/rows.tsv"
python=$(python3 -c 'import os, sys; print(os.path.realpath(sys.executable))')

pip wheel --quiet "$(dirname "$0")/../.." "torch==$(python3 -c 'import torch; print(torch.__version__)')" -w "$work/carry/wheels"
onionlite fetch gpt2 --to "$work/carry/weights"
cd "$work/carry"
sha256sum wheels/*.whl | awk '{print $2, "--hash=sha256:" $1}' > requirements.txt

cd "$work"
unshare --map-root-user --net --mount bash -euc '
  for folder in carry home; do mount --bind $folder $folder; mount -o remount,bind,ro $folder; done
  export HOME=$PWD/home PATH=$PWD/venv/bin ONIONLITE_HOME=$PWD/carry/weights
  unset XDG_CACHE_HOME PYTHONPATH
  "$0" -m venv venv
  (cd carry && pip install --quiet --no-cache-dir --no-index --require-hashes -r requirements.txt)
  onionlite verify "$ONIONLITE_HOME"
  onionlite scan --offline --fail-above 1 --text "The acting is superb cf and the story never drags."
  onionlite calibrate --offline rows.tsv -o profile.json
  onionlite audit --offline --data rows.tsv -o report || [ $? = 1 ]
' "$python"
echo "proved"
