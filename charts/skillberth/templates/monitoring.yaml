{{- define "skillberth.monitoringMetadata" -}}
{{- $metadata := include "skillberth.metadata" (list (index . 0) "monitoring") | fromYaml -}}
{{- $_ := merge $metadata.labels (index . 1).labels -}}
{{- toYaml $metadata -}}
{{- end }}

{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "skillberth.monitoringMetadata" (list $ .Values.monitoring.serviceMonitor) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: skillberth}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "skillberth.monitoringMetadata" (list $ .Values.monitoring.alerts) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "$NAMESPACE" .Release.Namespace | nindent 2 }}
{{- end }}
