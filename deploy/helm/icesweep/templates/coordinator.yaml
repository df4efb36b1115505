{{- $self := list . "coordinator" }}
{{- if and .Values.tls.workerSecret (not .Values.tls.existingSecret) }}
{{- fail "tls.workerSecret needs tls.existingSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "icesweep.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.coordinator.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "icesweep.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "icesweep.selector" $self | nindent 8 }}
      annotations:
        checksum/database: {{ toJson .Values.database | sha256sum }}
        {{- with .Values.coordinator.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "icesweep.pod" $self | nindent 6 }}
      containers:
        - {{- include "icesweep.container" $self | nindent 10 }}
          args:
            - --listen=0.0.0.0:7460
            - --http-listen=0.0.0.0:7461
            - --log-format={{ .Values.logFormat }}
            - --tokens-file=/etc/icesweep/auth/tokens
            - --http-host={{ prepend .Values.coordinator.httpHosts (printf "%s-coordinator" (include "icesweep.name" .)) | join "," }}
            {{- if .Values.tls.existingSecret }}
            - --tls-cert=/etc/icesweep/tls/tls.crt
            - --tls-key=/etc/icesweep/tls/tls.key
            {{- end }}
            {{- if .Values.tls.workerSecret }}
            - --tls-client-ca=/etc/icesweep/tls/ca.crt
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/icesweep/config/icesweep.toml
            {{- end }}
            {{- with .Values.coordinator.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: ICESWEEP_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ include "icesweep.databaseSecret" . }}, key: url }
            - name: ICESWEEP_REDIS_URL
              valueFrom:
                secretKeyRef: { name: {{ include "icesweep.databaseSecret" . }}, key: redis-url, optional: true }
            {{- with concat .Values.env .Values.coordinator.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: grpc, containerPort: 7460 }
            - { name: http, containerPort: 7461 }
          volumeMounts:
            - { name: auth, mountPath: /etc/icesweep/auth, readOnly: true }
            {{- if .Values.tls.existingSecret }}
            - { name: tls, mountPath: /etc/icesweep/tls, readOnly: true }
            {{- end }}
            {{- if .Values.config }}
            - { name: config, mountPath: /etc/icesweep/config, readOnly: true }
            {{- end }}
      volumes:
        - name: auth
          secret: { secretName: {{ include "icesweep.authSecret" . }} }
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: { secretName: {{ . }} }
        {{- end }}
        {{- if .Values.config }}
        - name: config
          secret: { secretName: {{ include "icesweep.name" . }}-config }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "icesweep.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "icesweep.selector" $self | nindent 4 }}
  ports:
    - { name: grpc, port: 7460, targetPort: grpc }
    - { name: http, port: 7461, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "icesweep.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "icesweep.selector" $self | nindent 6 }}
