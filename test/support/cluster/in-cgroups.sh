#!/bin/sh
# usage: in-cgroups.sh FOLDER NODE COMMAND...    Runs the command in the cgroups that keeper.sh made for the node.
set -eu
while read -r cgroup _; do echo 0 >"$cgroup/$2/cgroup.procs"; done <"$1/cgroups"
shift 2
exec "$@"
