#!/usr/bin/env bash
# sbatch [--nodes N] slurm.sh CORPUS --out LAKE [FLAGS]: runs one process per node, which uses all of the node's GPUs.
#
# Submit it from this directory, which must be on a shared file system, with adscope on the PATH. The nodes share
# ~/.config/adscope/cluster-secret, which is created on first use. A requeued job resumes from the lake.
#SBATCH --job-name=adscope
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=08:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail

HOSTS=$(mktemp "$PWD/hosts.XXXXXX")
export HOSTS
trap 'rm -f "$HOSTS"' EXIT
# The port is derived from the job id, to avoid conflicts with leftover processes of an earlier job.
scontrol show hostnames "$SLURM_JOB_NODELIST" | sed "s/\$/:$((20000 + SLURM_JOB_ID % 10000))/" >"$HOSTS"

# shellcheck disable=SC2016 # Each node expands its own SLURM_NODEID.
srun --cpu-bind=none --kill-on-bad-exit=1 bash -c \
  'exec ./index.sh "$@" --hosts "$HOSTS" --process "$SLURM_NODEID" --join-timeout 5min' adscope "$@"
