{{- if .Values.kubernetes.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nwdaf-fl.prefix" . }}-dashboard
  labels:
    {{- include "nwdaf-fl.labels" (dict "root" .) | nindent 4 }}
    grafana_dashboard: "1"
data:
  nwdaf-fl.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
