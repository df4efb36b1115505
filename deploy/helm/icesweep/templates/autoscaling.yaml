{{- $self := list . "worker" }}
{{- $scaling := .Values.autoscaling }}
{{- if eq $scaling.mode "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "icesweep.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ include "icesweep.name" . }}-worker }
  minReplicaCount: {{ max 1 $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ $scaling.prometheusUrl | quote }}
        query: max(icesweep_slots_wanted{namespace="{{ .Release.Namespace }}",service="{{ include "icesweep.name" . }}-coordinator"})
        threshold: {{ int .Values.worker.concurrency | quote }}
        ignoreNullValues: "false"
{{- else if eq $scaling.mode "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "icesweep.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "icesweep.name" . }}-worker }
  minReplicas: {{ max 1 $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: icesweep_slots_wanted
          selector:
            matchLabels: { service: {{ include "icesweep.name" . }}-coordinator }
        target: { type: AverageValue, averageValue: {{ int .Values.worker.concurrency | quote }} }
{{- else if ne $scaling.mode "none" }}
{{- fail "autoscaling.mode must be none, keda or hpa" }}
{{- end }}
