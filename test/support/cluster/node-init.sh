#!/usr/bin/env bash
# PID 1 of a node. When stdin closes it exits, and the kernel ends every process, mount and link of the node.
# usage: node-init.sh FOLDER NODE v1|v2    Prints its PID as the machine sees it.
set -eu
(($$ == 1)) || { echo "$0 runs only in namespaces of its own" >&2 && exit 2; }

read -r outer_pid _ </proc/self/stat
mount -t proc proc /proc
mount -t sysfs sysfs /sys
echo "$2" >/proc/sys/kernel/hostname
for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $folder; done

# A cgroup mount made here shows only what lies below the node's own cgroup.
if [[ $3 == v2 ]]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r _ hierarchy controllers; do
    case $controllers in
      '') mount -o X-mount.mkdir -t cgroup2 cgroup2 "$hierarchy" ;;
      *) mount -o "X-mount.mkdir,${controllers/#name=/none,name=}" -t cgroup cgroup "$hierarchy" ;;
    esac
  done <"$1/cgroups"
fi

cover() { # FILE TEXT
  local copy
  copy=$(mktemp -p /run)
  chmod 644 "$copy"
  echo "$2" >"$copy"
  mount --bind "$copy" "$1"
}

# These belong to the whole machine. The kubelet writes six of them unless it reads the values it wants.
for folder in /proc/sys/{fs,kernel,vm} /sys/module; do mount --bind -o ro "$folder" "$folder"; done
cover /proc/sys/kernel/keys/root_maxbytes 25000000
cover /proc/sys/kernel/keys/root_maxkeys 1000000
cover /proc/sys/kernel/panic 10
cover /proc/sys/kernel/panic_on_oops 1
cover /proc/sys/vm/overcommit_memory 1
cover /proc/sys/vm/panic_on_oom 0
[[ ! -e /etc/resolv.conf ]] || cover /etc/resolv.conf 'nameserver 127.0.0.1'

# For mountPropagation. unshare made the tree private first, so nothing reaches the machine.
mount --make-rshared /

echo "$outer_pid"
# Bash reaps the orphans that it inherits while it waits for a child.
cat >/dev/null
exit
