{{- if .Values.networkPolicy.enabled }}
{{- /* Only ingress: workers must reach whatever catalogs and stores you add. */}}
{{- range $component := list "coordinator" "worker" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "icesweep.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "icesweep.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $component "coordinator" }}
    - ports: [{ port: grpc }]
      from:
        - podSelector:
            matchLabels: {{- include "icesweep.selector" (list $ "worker") | nindent 14 }}
        {{- with $.Values.networkPolicy.clients }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- end }}
    {{- /* A rule with an empty list would let everybody in. */}}
    {{- with concat $.Values.networkPolicy.clients $.Values.networkPolicy.scrapers }}
    - ports: [{ port: http }]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
