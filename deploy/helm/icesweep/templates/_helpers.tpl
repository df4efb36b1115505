{{- define "icesweep.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* These take a list of the chart's context and a component. */}}
{{- define "icesweep.selector" -}}
app.kubernetes.io/name: icesweep
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "icesweep.metadata" -}}
name: {{ include "icesweep.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "icesweep.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "icesweep.pod" -}}
{{- $own := get (first .).Values (last .) -}}
automountServiceAccountToken: false
# Their variables could be taken for flags.
enableServiceLinks: false
# On SIGTERM, jobs and buckets are handed over within a few seconds.
terminationGracePeriodSeconds: 30
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "icesweep.selector" . | nindent 8 }}
{{- end }}

{{- define "icesweep.container" -}}
{{- $top := first . -}}
{{- $scheme := ternary "HTTPS" "HTTP" (and (eq (last .) "coordinator") (not (empty $top.Values.tls.existingSecret))) -}}
name: {{ last . }}
image: {{ printf "%s:%v" $top.Values.image.repository (default $top.Chart.AppVersion $top.Values.image.tag) | quote }}
imagePullPolicy: {{ $top.Values.image.pullPolicy }}
command: [icesweep-{{ last . }}]
resources: {{ toJson (get $top.Values (last .)).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
# A coordinator answers only after its migrations.
startupProbe:
  httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
  timeoutSeconds: 5
readinessProbe:
  httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
  periodSeconds: 3
  timeoutSeconds: 3
{{- end }}

{{- define "icesweep.authSecret" -}}
{{ default (printf "%s-auth" (include "icesweep.name" .)) .Values.auth.existingSecret }}
{{- end }}

{{- define "icesweep.databaseSecret" -}}
{{ ternary .Values.database.existingSecret (printf "%s-database" (include "icesweep.name" .)) (empty .Values.database.url) }}
{{- end }}
