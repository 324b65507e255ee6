#!/usr/bin/env bash
# index.sh CORPUS --out LAKE [FLAGS]: runs `adscope index` for a scheduler that distinguishes only success and failure.
#
# Exit code 3 (some videos failed) becomes 0, unless more than ADSCOPE_FAILED_VIDEOS (10) videos and more than
# ADSCOPE_FAILED_PERCENT (5) of the attempted videos failed, which suggests a storage fault.
set -uo pipefail

summary=$(mktemp)
trap 'rm -f "$summary"' EXIT

# Run in the background, so that the trap forwards signals immediately and the job can commit its finished videos.
adscope index "$@" --json >"$summary" &
job_pid=$!
trap 'kill -TERM "$job_pid"' TERM INT
while kill -0 "$job_pid" 2>/dev/null; do wait "$job_pid"; done
wait "$job_pid"
status=$?
cat "$summary"
((status == 3)) || exit "$status"

# Only process 0 prints the summary, so only its exit code can stay 3.
read_count() { grep -om1 "\"$1\": *[0-9]*" "$summary" | head -n1 | tr -dc 0-9; }
failed=$(read_count failed) indexed=$(read_count indexed)
if ((failed > ${ADSCOPE_FAILED_VIDEOS:-10} && 100 * failed > ${ADSCOPE_FAILED_PERCENT:-5} * (failed + indexed))); then
  exit 3
fi
