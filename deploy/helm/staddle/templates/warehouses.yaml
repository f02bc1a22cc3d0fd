{{- range $name, $own := .Values.warehouses }}
{{- $values := deepCopy $.Values.workers }}
{{- range $key, $value := $own }}{{ $_ := set $values $key $value }}{{ end }}
{{- $labels := printf "%s\nstaddle/warehouse: %q" (include "staddle.labels" (list $ "worker")) $name }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "staddle.warehouse" (list $ $name) }}
  labels: {{- $labels | nindent 4 }}
spec:
  # No replicas: the field starts at 1 and then belongs to the coordinator, so an upgrade leaves it alone.
  serviceName: {{ $.Release.Name }}-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "staddle.pod" (list $ $values) | nindent 6 }}
      serviceAccountName: {{ $.Release.Name }}-worker
      # A worker drains for up to 60 seconds.
      terminationGracePeriodSeconds: 70
      containers:
        - name: worker
          args:
            - worker
            - --coordinator={{ include "staddle.peers" $ }}
            - --warehouse={{ $name }}
            - --name=$(POD_NAME)
            - --port=7440
            - --memory-limit={{ $values.memoryLimit }}
            - --disk-cache={{ $values.diskCache }}
          ports:
            - {name: exchange, containerPort: 7440}
          readinessProbe:
            tcpSocket: {port: exchange}
            periodSeconds: 2
          {{- include "staddle.container" (list $ "worker" $values) | nindent 10 }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
{{- end }}
