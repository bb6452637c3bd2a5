#!/usr/bin/env bash
# two_hosts.sh COMMAND... runs COMMAND under mpirun on two hosts that are network namespaces, joined by one virtual link.
# They share no memory and reach nothing else. It needs no root where the system allows user namespaces.
# With CUT_AFTER=SECONDS, the link goes down after that long.
set -euo pipefail

if [[ -n ${SECOND_HOST:-} ]]; then # as mpirun's ssh: a host's name, and then a command line
    exec nsenter --target "$SECOND_HOST" --net --uts sh -c "${*:2}"
fi
if [[ -z ${IS_FIRST_HOST:-} ]]; then
    IS_FIRST_HOST=1 exec unshare --user --map-root-user --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

PATH=$PATH:/usr/sbin:/sbin
unshare --net --uts sleep infinity &
second=$!
while [[ $(readlink "/proc/$second/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
ip link add wire type veth peer name wire netns "$second"
set_up='hostname host%d && ip link set lo up && ip address add 192.0.2.%d/24 dev wire && ip link set wire up'
# shellcheck disable=SC2059
sh -c "$(printf "$set_up" 1 1)"
# shellcheck disable=SC2059
nsenter --target "$second" --net --uts sh -c "$(printf "$set_up" 2 2)"
if [[ -n ${CUT_AFTER:-} ]]; then (sleep "$CUT_AFTER" && ip link set wire down) & fi

SECOND_HOST=$second mpirun --allow-run-as-root --host 192.0.2.1,192.0.2.2 --bind-to none --mca plm_rsh_agent "$(readlink -f "$0")" \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include wire --mca oob_tcp_if_include wire "$@"
