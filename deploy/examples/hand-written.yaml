# No annotation, webhook or agent: the pod brings the rules and the proxy itself.
# Replace localhost/kube-detour:dev with the image that you pushed.
apiVersion: v1
kind: Pod
metadata:
  name: hand-written
spec:
  initContainers:
    - name: rules
      image: localhost/kube-detour:dev
      command: [kube-detour-init, --proxy-address=5443, --exclude-uids=15443]
      securityContext:
        runAsUser: 0
        capabilities:
          drop: [ALL]
          add: [NET_ADMIN, NET_RAW] # NET_RAW only for kernels without nftables
    - name: proxy
      image: localhost/kube-detour:dev
      command: [kube-detour, proxy, --listen=5443]
      restartPolicy: Always
      securityContext:
        runAsUser: 15443 # excluded above, so no other container may use it
      lifecycle:
        postStart: # holds the app back until the proxy listens
          exec:
            command: [kube-detour-init, wait, --listening=5443]
  containers:
    - name: app
      image: alpine/kubectl:1.34.1
      command: [sh, -c, kubectl auth whoami && exec sleep infinity]
