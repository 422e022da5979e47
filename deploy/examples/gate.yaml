# No privilege in the pod: the node's agent writes the rules, and the pod waits for them.
#   kubectl label node NODE kube-detour.io/enabled=true
apiVersion: v1
kind: Namespace
metadata:
  name: gate-example
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# A pod cannot be created before its account, and a new namespace's default one comes a moment late.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gate
  namespace: gate-example
---
apiVersion: v1
kind: Pod
metadata:
  name: gate
  namespace: gate-example
  annotations:
    kube-detour.io/enabled: "true"
    kube-detour.io/mode: gate
spec:
  serviceAccountName: gate
  containers:
    - name: app
      image: alpine/kubectl:1.34.1
      command: [sh, -c, kubectl auth whoami && exec sleep infinity]
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
