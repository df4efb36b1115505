{{- if not .Values.auth.existingSecret }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (include "icesweep.authSecret" .)).data }}
apiVersion: v1
kind: Secret
metadata: {{- include "icesweep.metadata" (list . "auth") | nindent 2 }}
{{- if $earlier }}
data: {{ toJson $earlier }}
{{- else }}
{{- $admin := randAlphaNum 48 }}
{{- $worker := randAlphaNum 48 }}
data:
  admin-token: {{ b64enc $admin }}
  worker-token: {{ b64enc $worker }}
  tokens: {{ printf "admin admin %s\nworker worker %s\n" $admin $worker | b64enc }}
{{- end }}
{{- end }}
{{- if .Values.database.url }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "icesweep.metadata" (list . "database") | nindent 2 }}
data:
  url: {{ b64enc .Values.database.url }}
  redis-url: {{ b64enc .Values.database.redisUrl | quote }}
{{- end }}
{{- if .Values.config }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "icesweep.metadata" (list . "config") | nindent 2 }}
data:
  icesweep.toml: {{ b64enc .Values.config }}
{{- end }}
