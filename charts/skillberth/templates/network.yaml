{{- if .Values.networkPolicy.enabled }}
# The operator adds one policy for each profile. This one holds for a Pod that has none.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skillberth.metadata" (list $ "deny-by-default") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/managed-by: skillberth-operator}
  policyTypes: [Ingress, Egress]
{{- end }}
