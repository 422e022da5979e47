{{- if .Values.monitoring.alerts.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kube-detour.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "kube-detour.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- range (.Files.Get "alerts.yaml" | fromYaml).groups }}
    {{- if or $.Values.webhook.enabled (ne .name "kube-detour-webhook") }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
