# Three servers that require client certificates, beside kube-prometheus-stack.
replicas: 3
security: {clientCertificates: true}
extraFlags: [--max_shared_bytes=2147483648]

monitoring:
  serviceMonitor: true
  alertRules: true
  dashboard: true
  labels: {release: kube-prometheus-stack}
