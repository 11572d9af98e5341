# Headless, so that its name gives clients each ready pod's address. A cluster IP would balance
# connections, not calls, and could move a client away from its lease.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kernelserve.name" . }}
  labels: {{- include "kernelserve.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "kernelserve.selector" . | nindent 4 }}
  ports:
    {{- if .Values.serveCluster }}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    {{- end }}
    - {name: metrics, port: 9551, targetPort: metrics}
