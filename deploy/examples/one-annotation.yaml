# One annotation on the pod template, and every API connection passes through the built-in proxy.
#   kubectl logs deployment/hello -c kube-detour-proxy
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
      annotations:
        kube-detour.io/enabled: "true"
    spec:
      containers:
        - name: app
          image: alpine/kubectl:1.34.1
          command: [sh, -c, kubectl auth whoami && exec sleep infinity]
---
# The proxy is a native sidecar, so a Job still completes.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello-once
spec:
  template:
    metadata:
      annotations:
        kube-detour.io/enabled: "true"
    spec:
      restartPolicy: Never
      containers:
        - name: app
          image: alpine/kubectl:1.34.1
          command: [kubectl, auth, whoami]
