{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "kernelserve.name" . }}
  labels: {{- merge (include "kernelserve.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  # The alerts look for job="kernelserve".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "kernelserve.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
