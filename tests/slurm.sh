#!/usr/bin/env bash
# Start a one-node Slurm on loopback, run the Slurm test against it, and stop it.
# Needs root, iproute2 and Debian's slurm-wlm. Slurm listens on every address, so it runs in a
# network namespace of its own that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -n "${LOSSCAST_TEST_SLURM:-}" ] || LOSSCAST_TEST_SLURM=1 exec unshare --net "$PWD/tests/slurm.sh"
ip link set lo up
# getaddrinfo finds no address at all while 127.0.0.1 is the only one configured.
ip address add 127.0.0.2/8 dev lo

state=$(mktemp -d)
chmod 755 "$state"
trap 'kill $(jobs -p); wait; rm -rf "$state"' EXIT
export SLURM_CONF="$state/slurm.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
CONF
mungekey --create --keyfile="$state/munge.key"
munged --foreground --force --socket="$state/munge.socket" --key-file="$state/munge.key" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" > "$state/munge.log" 2>&1 &
sleep 1
slurmctld -D > "$state/slurmctld.log" 2>&1 &
slurmd -D -N node > "$state/slurmd.log" 2>&1 &
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format=%T 2> /dev/null)" = idle ] && break
    sleep 1
done
[ "$(sinfo --noheader --format=%T)" = idle ] || { tail "$state"/*.log; exit 1; }
.venv/bin/pytest -q tests/test_training.py -k slurm
