{{- $name := include "staddle.coordinator" . }}
{{- $labels := include "staddle.labels" (list . "coordinator") }}
{{- $values := .Values.coordinators }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  serviceName: {{ $name }}
  # After a full stop none is ready without a majority, so none may wait for another.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8439"}
    spec:
      {{- include "staddle.pod" (list . $values) | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 15
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $labels | nindent 20 }}
      containers:
        - name: coordinator
          args:
            - coordinator
            - --advertise=$(POD_NAME).{{ include "staddle.domain" . }}
            - --peers={{ include "staddle.peers" . }}
            - --kubernetes-prefix={{ include "staddle.prefix" . }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
          ports:
            - {name: postgresql, containerPort: 5439}
            - {name: cluster, containerPort: 7439}
            - {name: http, containerPort: 8439}
            - {name: flight, containerPort: 9439}
          # Not a liveness probe: /health fails without a leader, and a restart would not bring one.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          {{- include "staddle.container" (list . "coordinator" $values) | nindent 10 }}
            - name: STADDLE_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote .Values.secret }}, key: password}}
            - name: STADDLE_ENCRYPTION_KEY
              valueFrom: {secretKeyRef: {name: {{ quote .Values.secret }}, key: encryption-key}}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $values.disk }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
