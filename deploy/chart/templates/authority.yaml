{{- if and .Values.security (not .Values.kubernetes.authoritySecret) }}
{{- $name := include "nwdaf-fl.authority" . -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "nwdaf-fl.labels" (dict "root" .) | nindent 4 }}
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $authority := genCAWithKey "nwdaf-fl authority" 3650 (genPrivateKey "ecdsa") }}
  {{- $signer := genSelfSignedCertWithKey "token signer" nil nil 3650 (genPrivateKey "ecdsa") }}
  ca.crt: {{ b64enc $authority.Cert }}
  ca.key: {{ b64enc $authority.Key }}
  token-signer.crt: {{ b64enc $signer.Cert }}
  token-signer.key: {{ b64enc $signer.Key }}
  {{- end }}
{{- end }}
