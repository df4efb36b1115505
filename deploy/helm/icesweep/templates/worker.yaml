{{- $self := list . "worker" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "icesweep.metadata" $self | nindent 2 }}
  annotations: {{ toJson .Values.worker.serviceAccountAnnotations }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "icesweep.metadata" $self | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "icesweep.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "icesweep.selector" $self | nindent 8 }}
        {{- with .Values.worker.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.worker.podAnnotations }}
    spec:
      serviceAccountName: {{ include "icesweep.name" . }}-worker
      {{- include "icesweep.pod" $self | nindent 6 }}
      containers:
        - {{- include "icesweep.container" $self | nindent 10 }}
          args:
            - --coordinator=http{{ if .Values.tls.existingSecret }}s{{ end }}://{{ include "icesweep.name" . }}-coordinator:7460
            - --http-listen=0.0.0.0:7461
            - --log-format={{ .Values.logFormat }}
            - --concurrency={{ int .Values.worker.concurrency }}
            - --cache-dir=/var/cache/icesweep
            - --cache-size={{ int .Values.worker.cacheMiB }}MiB
            - --spill-dir=/var/spill/icesweep
            - --token-file=/etc/icesweep/auth/worker-token
            {{- if .Values.tls.existingSecret }}
            - --ca-cert=/etc/icesweep/ca/ca.crt
            {{- end }}
            {{- if .Values.tls.workerSecret }}
            - --client-cert=/etc/icesweep/tls/tls.crt
            - --client-key=/etc/icesweep/tls/tls.key
            {{- end }}
            {{- if .Values.worker.secrets }}
            - --secret-dir=/etc/icesweep/secrets
            {{- end }}
            {{- with .Values.worker.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env: {{ concat .Values.env .Values.worker.env | default list | toJson }}
          ports:
            - { name: http, containerPort: 7461 }
          volumeMounts:
            - { name: cache, mountPath: /var/cache/icesweep }
            - { name: spill, mountPath: /var/spill/icesweep }
            - { name: auth, mountPath: /etc/icesweep/auth, readOnly: true }
            {{- if .Values.tls.existingSecret }}
            - { name: ca, mountPath: /etc/icesweep/ca, readOnly: true }
            {{- end }}
            {{- if .Values.tls.workerSecret }}
            - { name: tls, mountPath: /etc/icesweep/tls, readOnly: true }
            {{- end }}
            {{- if .Values.worker.secrets }}
            - { name: secrets, mountPath: /etc/icesweep/secrets, readOnly: true }
            {{- end }}
            {{- with .Values.worker.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: cache
          emptyDir: {}
        - {{ merge (dict "name" "spill") (.Values.worker.spillVolume | default (dict "emptyDir" dict)) | toJson }}
        - name: auth
          secret:
            secretName: {{ include "icesweep.authSecret" . }}
            items: [{ key: worker-token, path: worker-token }]
        {{- with .Values.tls.existingSecret }}
        - name: ca
          secret:
            secretName: {{ . }}
            items: [{ key: ca.crt, path: ca.crt }]
        {{- end }}
        {{- with .Values.tls.workerSecret }}
        - name: tls
          secret: { secretName: {{ . }} }
        {{- end }}
        {{- with .Values.worker.secrets }}
        - name: secrets
          secret: { secretName: {{ . }} }
        {{- end }}
        {{- with .Values.worker.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
