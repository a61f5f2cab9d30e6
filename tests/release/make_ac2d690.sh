#!/usr/bin/env bash
# Writes stored/ac2d690: report 4, guard calibration 3, repair record 3 and evaluation 2.
# It runs in a copy of stored/, with that commit first on PYTHONPATH, and is never run with later code.
mkdir ac2d690
model=(--classifier bilstm --trusted trusted.tsv)
python -m onionlite audit --data poisoned.tsv "${model[@]}" -o ac2d690/report
python -m onionlite scan texts.txt "${model[@]}" --precision fp32 --calibration ac2d690/guard.json -o ac2d690/scan.jsonl
python -m onionlite repair "${model[@]}" --trigger cf --target 1 -o ac2d690/repaired
python -m onionlite evaluate "${model[@]}" --test few.tsv --triggered poisoned-triggered.tsv --defense guard \
    --no-cache --format json > ac2d690/evaluation.json
