#!/bin/bash
# A Ray cluster on the job's nodes, and `mvkubric generate` on it. The arguments are those of `generate`:
#   sbatch --nodes 8 cluster/slurm/ray.sbatch mv-kubric --out /shared/mv-kubric --keep shards --set ...
#SBATCH --job-name=mvkubric
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

# Joining the cluster or running code on it requires the token. It is passed in the environment, which `ps` does not show.
RAY_AUTH_TOKEN=$(od -An -tx1 -N32 /dev/urandom | tr -d ' \n')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
# Ray gets a private home below, so the caches and Podman's images are pinned to the real one.
export MVKUBRIC_CACHE=${MVKUBRIC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mvkubric}
export XDG_DATA_HOME=${XDG_DATA_HOME:-$HOME/.local/share}
scratch=/tmp/mvk-$UID-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
head=$(getent ahostsv4 "$SLURMD_NODENAME" | awk 'NR == 1 { print $1 }')
port=$((20000 + SLURM_JOB_ID % 10000))

start_node() {
    scratch=$1 head=$2 port=$3
    address=$(getent ahostsv4 "$SLURMD_NODENAME" | awk 'NR == 1 { print $1 }')
    mkdir -m 700 "$scratch"
    # After SIGTERM, Ray waits 30 s for a head that has exited. After SIGKILL, its processes exit with their parent.
    trap 'kill -KILL $! 2>/dev/null || true; sleep 1; rm -rf "$scratch"' EXIT
    trap 'exit 0' TERM USR1
    # Without this file in $HOME, Ray queries cloud metadata addresses.
    echo '{}' >"$scratch/ray_bootstrap_config.yaml"
    role=(--address "$head:$port")
    [[ $address != "$head" ]] || role=(--head --port "$port" --include-dashboard false --temp-dir "$scratch")
    # By default Ray counts the machine's cores and GPUs, not the job's.
    HOME=$scratch MVKUBRIC_KERNEL_CACHE=$scratch/kernels ray start --block "${role[@]}" --node-ip-address "$address" \
        --num-cpus "$SLURM_CPUS_ON_NODE" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" --object-store-memory 100000000 &
    wait $!
}
export -f start_node
srun --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --cpu-bind none --no-kill --kill-on-bad-exit=0 --wait 0 \
    bash -c 'set -euo pipefail; start_node "$@"' node "$scratch" "$head" "$port" &
nodes=$!

for _ in {1..60}; do
    ray status --address "$head:$port" 2>/dev/null | grep -q ' CPU' && break
    sleep 2
done
status=0
mvkubric generate "$@" --address "$head:$port" || status=$?
kill -USR1 "$nodes" # srun forwards this, whereas SIGTERM would kill the nodes before they had cleaned up.
wait "$nodes" || true
exit "$status"
