apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skillberth.metadata" (list $ "config") | nindent 2 }}
data:
  config.json: |
    {{- include "skillberth.config" . | nindent 4 }}
  # Always present: Pods that mount it outlive an upgrade that empties it.
  ca-bundle.pem: {{ .Values.caBundle | quote }}
---
# Roles cannot select by label, so what the gateway writes for users lives apart from the release's Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}-users
  labels:
    {{- include "skillberth.labels" (list $ "users") | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false
