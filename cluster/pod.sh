#!/usr/bin/env bash
# pod.sh CORPUS --out LAKE [FLAGS]: runs one pod of an indexed Job, with a host file built from the pods' DNS names.
set -euo pipefail

hosts=$(mktemp)
seq -f "$JOB_NAME-%.0f.$SERVICE:2101" 0 $((PODS - 1)) >"$hosts"
# A pod's own name may not resolve yet, and its peers may be waiting for a node or pulling the image.
exec "$(dirname "$0")/index.sh" "$@" --hosts "$hosts" --process "$JOB_COMPLETION_INDEX" \
  --listen 0.0.0.0:2101 --join-timeout 10min
