{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kernelserve.name" . }}-dashboard
  labels: {{- include "kernelserve.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  kernelserve.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
