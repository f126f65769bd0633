{{- if .Values.defaultProfile.enabled }}
{{- $spec := deepCopy .Values.defaultProfile.spec }}
{{- if .Values.lark.enabled }}
{{- $_ := set $spec "integrations" (prepend (default list $spec.integrations) "lark-cli" | uniq) }}
{{- end }}
---
apiVersion: skillberth.dev/v1alpha1
kind: SandboxProfile
metadata:
  name: default
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "skillberth.labels" (list $ "profile") | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if .Values.skills.bundled }}
---
apiVersion: skillberth.dev/v1alpha1
kind: SkillPack
metadata:
  name: bundled
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "skillberth.labels" (list $ "skills") | nindent 4 }}
spec:
  source:
    volume: {name: bundled}
{{- end }}
