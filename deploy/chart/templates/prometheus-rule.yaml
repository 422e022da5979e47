{{- if .Values.monitoring.alerts.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kube-detour.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "kube-detour.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
