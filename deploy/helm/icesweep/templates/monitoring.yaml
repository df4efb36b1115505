{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "icesweep.metadata" (list . "worker") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "icesweep.selector" (list . "worker") | nindent 4 }}
  ports: [{ name: http, port: 7461, targetPort: http }]
{{- range $component := list "coordinator" "worker" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "icesweep.metadata" (list $ $component) | nindent 2 }}
    {{- with $.Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "icesweep.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: http
      {{- if and (eq $component "coordinator") $.Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "icesweep.name" $ }}-coordinator
        ca:
          secret: { name: {{ $.Values.tls.existingSecret }}, key: ca.crt }
      {{- end }}
{{- end }}
{{- end }}
