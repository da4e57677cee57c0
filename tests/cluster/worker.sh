# shellcheck shell=bash
# What every node does. Its script sets NODE_NAME, NODE_NUMBER and ZONE, and works in a folder of its own.

FIRST_NODE_IP=10.244.0.1
NODE_IP=10.244.$NODE_NUMBER.1
NODE_IPV6=fd00:244:$NODE_NUMBER::1

start() { "$@" >"log/$(basename "$1")" 2>&1 & }
await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }

isolate() {
  hostname "$NODE_NAME"
  mount --make-rshared /
  for dir in /run /var/lib/cni /var/lib/kubelet /var/log/pods /var/log/containers; do
    mkdir -p "$dir" && mount -t tmpfs tmpfs "$dir"
  done
  # The kubelet rewrites these machine-wide settings unless they already read as it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    local name=${setting%=*}
    echo "${setting#*=}" >"sysctl/${name##*/}"
    [ ! -e "/proc/sys/$name" ] || mount --bind "sysctl/${name##*/}" "/proc/sys/$name"
  done
}

# Pods are 10.244.0.0/16, Services 10.96.0.0/16, load balancers 10.97.0.0/16.
# In IPv6, pods are fd00:244::/32 and Services fd00:96::/112.
network() {
  ip link set lo up
  ip link add cni0 address "02:00:00:00:0$NODE_NUMBER:01" type bridge
  ip addr add "$NODE_IP/24" dev cni0
  ip addr add "$NODE_IPV6/64" dev cni0 nodad
  ip link set cni0 up
  ip route add 10.96.0.0/15 dev cni0
  ip route add fd00:96::/112 dev cni0
  # A connection that comes before kube-proxy's rule would leave a conntrack entry with no translation, and a later
  # connection from the same port would inherit it and fail. Refusing it leaves none.
  iptables -A OUTPUT -d 10.96.0.0/15 -p tcp --syn -j REJECT --reject-with tcp-reset
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 \
    net.ipv6.conf.all.forwarding=1 net.bridge.bridge-nf-call-ip6tables=1 net.ipv6.conf.default.accept_dad=0
  # A pod's port on the bridge needs no link-local address, and Chromium aborts its requests whenever one comes or goes.
  sysctl -qw net.ipv6.conf.default.addr_gen_mode=1
  cat >cni/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.$NODE_NUMBER.0/24"}], [{"subnet": "fd00:244:$NODE_NUMBER::/64"}]],
    "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
}

# The zeroed OOM scores and limits let this run without CAP_SYS_RESOURCE.
worker() {
  cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/cni"
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."$FIRST_NODE_IP:5000"]
endpoint = ["http://$FIRST_NODE_IP:5000"]
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."$FIRST_NODE_IP:5001"]
endpoint = ["http://$FIRST_NODE_IP:5001"]
END
  start containerd -c containerd.toml
  await ctr version
  ctr -n k8s.io images import images.tar
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
maxPods: 240
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
# The defaults slow down a suite that starts dozens of pods at once.
kubeAPIQPS: 200
kubeAPIBurst: 400
clusterDNS: [$FIRST_NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
END
  start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$NODE_IP,$NODE_IPV6" \
    --node-labels "topology.kubernetes.io/zone=$ZONE"
  start kube-proxy --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/16,fd00:244::/32 --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}
