# Your own proxy in place of the built-in one: here HAProxy, as a TCP relay.
#   kubectl logs own-proxy -c haproxy
apiVersion: v1
kind: Pod
metadata:
  name: own-proxy
  annotations:
    kube-detour.io/enabled: "true"
    kube-detour.io/proxy-address: "8443"
    kube-detour.io/proxy-container: haproxy
spec:
  initContainers:
    - name: haproxy
      image: haproxy:3.2
      command: [haproxy, -f, /etc/relay/haproxy.cfg]
      restartPolicy: Always
      securityContext:
        runAsUser: 99 # goes direct, so it must be set, and not be the app's
      startupProbe: # holds the app back until the proxy listens
        tcpSocket:
          port: 8404
        periodSeconds: 1
        failureThreshold: 60
      volumeMounts:
        - name: config
          mountPath: /etc/relay
  containers:
    - name: app
      image: alpine/kubectl:1.34.1
      command: [sh, -c, kubectl auth whoami && exec sleep infinity]
  volumes:
    - name: config
      configMap:
        name: own-proxy
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: own-proxy
data:
  haproxy.cfg: |
    global
      maxconn 256
    defaults
      timeout connect 10s
      # A watch may be silent for a long time.
      timeout client 24h
      timeout server 24h
    listen apiserver
      bind 127.0.0.1:8443
      log stdout format raw daemon
      option tcplog
      server upstream "${KUBERNETES_SERVICE_HOST}:${KUBERNETES_SERVICE_PORT}"
    frontend probe
      bind :8404
