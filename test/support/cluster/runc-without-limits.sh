#!/usr/bin/env bash
# A cgroup v2 node is given no controllers, so runc would fail on any limit. Device rules need none.
set -eu
bundle=$(printf '%s\n' "$@" | sed -n '/^--bundle$/{n;p}')
if [[ -n $bundle ]]; then
  spec=$(jq '.linux.resources = {devices: .linux.resources.devices}' "$bundle/config.json")
  echo "$spec" >"$bundle/config.json"
fi
exec runc "$@"
