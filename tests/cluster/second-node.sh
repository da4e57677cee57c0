#!/bin/bash
# Adds the node "second", in the zone b, for as long as it runs. A test starts it on the first node.
#
# The two are joined by the link "wire". When that is taken off its bridge, packets vanish, as they do when a machine
# loses power.
set -euo pipefail

HERE=$(dirname "$(readlink -f "$0")")
NODE_NAME=second NODE_NUMBER=1 ZONE=b
# shellcheck source=tests/cluster/worker.sh
source "$HERE/worker.sh"
MAC=02:00:00:00:01:02

prepare() {
  rm -rf "$PORTICO_NODE_STATE/second"
  mkdir -p "$PORTICO_NODE_STATE"/second/{cni,log,sysctl}
  cd "$PORTICO_NODE_STATE/second"
  ctr -n k8s.io images export images.tar localhost/{pause:1,portico:dev,test-backend:dev}
  sed "s/127.0.0.1/$FIRST_NODE_IP/" "$KUBECONFIG" >kubeconfig

  ip link delete wire 2>/dev/null || true
  ip link delete switch 2>/dev/null || true
  ip link add switch type bridge
  ip link add wire type veth peer name uplink address $MAC
  ip link set wire master switch up
  ip link set switch up
  ip addr add 10.245.0.1/24 dev switch
  ip neighbour add 10.245.0.2 lladdr $MAC dev switch nud permanent
  ip route add 10.244.1.0/24 via 10.245.0.2 src "$FIRST_NODE_IP"
}

join() {
  nsenter --net=/proc/self/fd/3 ip link set uplink netns 1
  exec 3<&-
  isolate
  network
  ip addr add 10.245.0.2/24 dev uplink
  ip link set uplink up
  ip route add 10.244.0.0/24 via 10.245.0.1 src "$NODE_IP"
  worker
  wait
}

if [ "${1:-}" = join ]; then
  join
else
  prepare
  exec unshare --net --mount --pid --uts --fork --kill-child --mount-proc \
    bash "$HERE/second-node.sh" join >log/node 2>&1 3</proc/self/ns/net
fi
