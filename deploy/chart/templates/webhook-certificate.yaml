{{- $certificate := .Values.webhook.certificate -}}
{{- $name := include "kube-detour.webhook" . -}}
{{- if and .Values.webhook.enabled (eq $certificate.source "helm") -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "kube-detour.certificateSecret" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kube-detour.labels" (list . "webhook") | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- include "kube-detour.helmCertificate" . | fromJson | toYaml | nindent 2 }}
{{- else if and .Values.webhook.enabled (eq $certificate.source "cert-manager") -}}
{{- if not $certificate.issuerRef -}}
# A CA that outlives the serving certificates, so that a renewal does not change what the apiserver must trust.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  namespace: {{ .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
spec:
  isCA: true
  commonName: kube-detour webhook CA
  duration: 87600h
  privateKey: { algorithm: ECDSA, rotationPolicy: Never }
  secretName: {{ $name }}-ca
  issuerRef:
    name: {{ $name }}-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  ca:
    secretName: {{ $name }}-ca
---
{{ end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "kube-detour.metadata" (list . "webhook") | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  privateKey: { algorithm: ECDSA }
  secretName: {{ include "kube-detour.certificateSecret" . }}
  issuerRef:
    {{- $certificate.issuerRef | default (dict "name" $name) | toYaml | nindent 4 }}
{{- end }}
