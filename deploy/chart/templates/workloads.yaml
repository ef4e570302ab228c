{{- $nrfUrl := include "nwdaf-fl.nrfUrl" . }}
{{- range $nf := include "nwdaf-fl.nfs" . | fromJsonArray }}
{{- $context := dict "root" $ "nf" $nf "nrfUrl" $nrfUrl }}
{{- $labels := include "nwdaf-fl.labels" $context }}
{{- $pod := include "nwdaf-fl.pod" $context }}
---
{{- if eq .role "consumer" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .resource }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    # It holds the model, so it outlives the release, as the StatefulSets' claims do.
    helm.sh/resource-policy: keep
spec: {{- include "nwdaf-fl.claim" .pod | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so an upgrade that changes it makes a new one.
  name: {{ .resource }}-{{ sha256sum $pod | trunc 8 }}
  labels: {{- $labels | nindent 4 }}
spec:
  backoffLimit: 3
  template: {{- $pod | nindent 4 }}
{{- else if .stateless }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .resource }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  strategy:
    rollingUpdate:
      {{- if $.Values.kubernetes.redis.secret }}
      {maxSurge: 1, maxUnavailable: 0}
      {{- else }}
      {maxSurge: 0, maxUnavailable: 1}
      {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template: {{- $pod | nindent 4 }}
{{- if gt (int .replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .resource }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
{{- else }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .resource }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ .resource }}
  replicas: {{ .replicas }}
  ordinals: {start: 1}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template: {{- $pod | nindent 4 }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec: {{- include "nwdaf-fl.claim" .pod | nindent 8 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .resource }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if has .role (list "client" "consumer") }}
  clusterIP: None
  # A pod's name must resolve by the time that it registers, which is before it is ready.
  publishNotReadyAddresses: true
  {{- else }}
  type: {{ .pod.serviceType | default "ClusterIP" }}
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: sbi, port: {{ .port }}, targetPort: sbi}
{{- end }}
