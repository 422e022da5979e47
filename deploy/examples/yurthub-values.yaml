# Chart values, not a manifest: the pods of each labelled node go through its YurtHub, with no annotation.
#   kubectl label node -l 'openyurt.io/is-edge-worker!=true' kube-detour.io/enabled-
#   helm upgrade kube-detour deploy/chart -n kube-detour --reuse-values -f deploy/examples/yurthub-values.yaml
#   kubectl label node -l openyurt.io/is-edge-worker=true kube-detour.io/enabled=true
allPods:
  profile: yurthub
  # YurtHub itself is a hostNetwork pod, and those are always left alone.
  excludeNamespaces: [kube-system]
