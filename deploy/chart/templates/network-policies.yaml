{{- $policy := .Values.kubernetes.networkPolicy }}
{{- if $policy.enabled }}
{{- $release := include "nwdaf-fl.labels" (dict "root" .) }}
{{- range $nf := include "nwdaf-fl.nfs" . | fromJsonArray }}
{{- $labels := include "nwdaf-fl.labels" (dict "root" $ "nf" $nf) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .resource }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: sbi}]
      from:
        - podSelector:
            matchLabels: {{- $release | nindent 14 }}
        {{- /* Clients hold the data. Only a server that is somebody else's opens them up. */}}
        {{- if or (ne .role "client") ($.Values.server).external }}
        {{- with $policy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: metrics}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}
