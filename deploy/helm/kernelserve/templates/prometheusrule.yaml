{{- if .Values.monitoring.alertRules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kernelserve.name" . }}
  labels: {{- merge (include "kernelserve.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
