{{/* Short enough to take a suffix. */}}
{{- define "kernelserve.name" -}}
{{- $name := ternary .Release.Name (printf "%s-kernelserve" .Release.Name) (contains "kernelserve" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "kernelserve.selector" -}}
app.kubernetes.io/name: kernelserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kernelserve.labels" -}}
{{ include "kernelserve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
